"""The gateway as its clients' OAuth authorization server, in front of the company's identity provider.

A client registers, the person consents and signs in at the provider, and the client gets tokens of the
gateway's own. The provider's tokens never leave the gateway. All that a stranger can start, such as a
registration or a sign-in, is sealed and handed back, so nothing is stored until the provider has named
a user. The store then holds that `Person`, and a record for each grant, key and browser of theirs.
"""
