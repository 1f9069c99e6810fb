"""The ways in which a sign-in is turned down."""


class OAuthRefusal(Exception):
    """A request is refused with one of OAuth's error codes. The text quotes nothing that the caller sent."""

    def __init__(self, code: str, text: str, user: str = "") -> None:
        super().__init__(text)
        self.code = code
        # Empty while it is not known who is refused.
        self.user = user


class UserRefused(OAuthRefusal):
    """The provider or `require` does not let this person in, or does so no longer."""

    def __init__(self, text: str, user: str = "") -> None:
        super().__init__("invalid_grant", text, user)
