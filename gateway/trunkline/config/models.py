"""What a config says, once a client's spellings, the defaults and relative paths are resolved."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from trunkline.config.clients.rules import ServerRules
from trunkline.protocol.names import expose_name

Scope = Literal["user", "shared", "session"]
Discovery = Literal["list", "search", "code"]
Transport = Literal["stdio", "http", "sse"]
# The upper bound keeps out NaN and infinity.
Amount = Annotated[float, Meta(gt=0, le=1e9)]
Seconds = Annotated[float, Meta(ge=0, le=1e9)]
Count = Annotated[int, Meta(gt=0)]


class Section(Struct, frozen=True, kw_only=True, rename="camel"):
    """The base of every object in the config."""


class SandboxConfig(Section, frozen=True, kw_only=True):
    """A server's `sandbox`: what it may use besides the folders that its settings name."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    network: bool = True


class IdentityProviderConfig(Section, frozen=True, kw_only=True):
    """`oauth.identityProvider`: who vouches for a user in the enterprise grant."""

    issuer: str
    client_id: str
    client_secret: str | None = None


class OAuthConfig(Section, frozen=True, kw_only=True):
    """A server's `oauth`: how the gateway gets tokens for it."""

    grant: Literal[
        "code", "client-credentials", "jwt-bearer", "token-exchange", "on-behalf-of", "enterprise"
    ] = "code"
    client_id: str | None = None
    client_secret: str | None = None
    private_key: str | None = None
    key_id: str | None = None
    client_metadata_url: str | None = None
    issuer: str | None = None
    scopes: tuple[str, ...] = ()
    resource: str | None = None
    audience: str | None = None
    assertion: str | None = None
    identity_provider: IdentityProviderConfig | None = None
    callback_port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    redirect_uri: str | None = None
    authorization_url: str | None = None
    token_url: str | None = None

    @property
    def exchanges_user_token(self) -> bool:
        return self.grant in ("token-exchange", "on-behalf-of", "enterprise") and not self.assertion


class ServerConfig(Section, frozen=True, kw_only=True):
    """One entry of `mcpServers`, with its defaults filled in."""

    name: str
    transport: Transport = "stdio"
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    env_file: str | None = None
    cwd: str | None = None
    url: str | None = None
    # A REST service's description, and its address, which is then its `url` too.
    openapi: str | None = None
    base_url: str | None = None
    headers: dict[str, str] = {}
    oauth: OAuthConfig | None = None
    inherit_env: bool | tuple[str, ...] = False
    sandbox: bool | SandboxConfig = False
    prefix: str = ""
    include: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    rename: dict[str, str] = {}
    scope: Scope = "user"
    roots: bool = False
    cache: dict[str, Seconds] = {}
    cache_resources: dict[str, Seconds] = {}
    stale_if_error: Seconds = 0
    read_only: tuple[str, ...] = ()
    rate: str | None = None
    max_concurrent: Count | None = None
    confirm: Literal["destructive"] | tuple[str, ...] = ()
    arguments: dict[str, Any] = {}
    pin: bool = False
    # Once the config is loaded: all patterns, the top-level ones too, or False if nothing is blanked.
    redact: bool | tuple[str, ...] | None = None
    timeout: Amount | None = None
    lazy: bool = False
    singleton: bool = False
    idle: Amount | None = None
    protocol: Literal["legacy", "modern"] | None = None
    disabled: bool = False
    only_in_project: str | None = None
    bundled: str | None = None
    # More folders in which to look for the command.
    search_path: tuple[str, ...] = ()
    # What `envFile` and `${file:…}` are relative to.
    folder: str = "."
    # What `${workspaceFolder}` stands for, if the file's place shows it.
    workspace: str | None = None
    # Why this entry, valid in its client, cannot be served.
    unsupported: str | None = None
    # Whether the program that embeds the gateway supplies its backend.
    provided: bool = False
    # Why it is disabled, if its entry does not say so itself.
    disabled_reason: str | None = None
    # What the client that the gateway is installed in says about its tools.
    client_rules: ServerRules | None = None

    def exposed_name(self, tool: str, limit: int) -> str:
        """Return the name that one of its tools has in the merged catalog."""
        return expose_name(self.prefix, self.rename.get(tool, tool), limit)

    @property
    def patterns(self) -> tuple[str, ...] | None:
        """What is blanked besides its credentials. None means that nothing at all is."""
        return self.redact if isinstance(self.redact, tuple) else None

    @property
    def hidden_tools(self) -> dict[str, str]:
        """The client's rules that hide some of its tools, each with the reason in words."""
        return self.client_rules.reasons() if self.client_rules else {}

    @property
    def acts_as_user(self) -> bool:
        """Whether, with `auth`, each user's calls carry a token for that user."""
        if self.oauth is None or not self.url or self.command or self.scope == "shared":
            return False
        has_header = "authorization" in map(str.lower, self.headers)
        return not has_header and (self.oauth.grant == "code" or self.oauth.exchanges_user_token)

    @property
    def has_accounts(self) -> bool:
        """Whether, with `auth`, each user connects an account in the browser."""
        return self.oauth is not None and self.oauth.grant == "code" and self.acts_as_user


class CacheConfig(Section, frozen=True, kw_only=True):
    """The top-level `cache` settings."""

    max_megabytes: Amount = 64


class JwtConfig(Section, frozen=True, kw_only=True):
    """`auth.jwt`: the identity provider whose tokens are accepted."""

    issuer: str
    audience: str
    jwks_url: str
    roles_claim: str = "roles"
    user_claim: str = "sub"
    scopes: tuple[str, ...] = ()


class SignInConfig(Section, frozen=True, kw_only=True):
    """`auth.signIn`: the identity provider at which the gateway signs people in."""

    provider: Literal["openid", "github"] = "openid"
    issuer: str | None = None
    client_id: str
    client_secret: str | None = None
    require: dict[str, str | int | bool | tuple[str | int, ...]] = {}
    roles_claim: str = "roles"
    default_roles: tuple[str, ...] = ()
    user_claim: str | None = None
    scopes: tuple[str, ...] = ()
    max_age: Amount = 30 * 86400
    client_documents: bool = True
    private_client_hosts: tuple[str, ...] = ()


class AuthConfig(Section, frozen=True, kw_only=True):
    """`auth`: how callers sign in."""

    keys: str | None = None
    jwt: JwtConfig | None = None
    sign_in: SignInConfig | None = None
    allow_http: bool = False


class RoleConfig(Section, frozen=True, kw_only=True):
    """One entry of `roles`: what its members may use."""

    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    rate: str | None = None
    admin: bool = False
    arguments: dict[str, Any] = {}


class ToolsetConfig(Section, frozen=True, kw_only=True):
    """A part of the catalog, served at a path of its own."""

    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    discovery: Discovery | None = None


class AuditConfig(Section, frozen=True, kw_only=True):
    """`audit`: where calls are recorded, and how much of them."""

    path: str
    arguments: bool = False
    results: bool = False


class TlsConfig(Section, frozen=True, kw_only=True):
    """`tls`: the files of the certificate and its key."""

    cert: str
    key: str


class Limits(Section, frozen=True, kw_only=True):
    """`limits`: the bounds on sizes, counts and times."""

    message_megabytes: Amount = 64
    calls_per_user: Count = 4096
    buffer_megabytes: Amount = 256
    total_megabytes: Amount = 1024
    sessions: Count = 10_000
    session_idle: Amount = 3600
    # None leaves it to the kind of server.
    instances: Count | None = None
    # Seconds that a server may leave a ping unanswered before it is replaced.
    hung_after: Amount = 30
    # Seconds that a question waits for a modern client to come back with the answer.
    parked_for: Amount = 600
    # Seconds that calls in flight get to finish at shutdown.
    drain: Seconds = 10
    # For one program of `run_code`: its own computing, its memory, its tool calls, the characters it returns.
    program_seconds: Amount = 10
    program_megabytes: Amount = 128
    program_calls: Count = 200
    program_output: Count = 20_000

    @property
    def message_bytes(self) -> int:
        return int(self.message_megabytes * 2**20)


class Config(Section, frozen=True, kw_only=True):
    """A whole config, checked and with its defaults filled in."""

    # The file that was read; None for the built-in default.
    path: str | None = None
    # In the file's order, disabled ones included.
    servers: dict[str, ServerConfig] = {}
    discovery: Discovery = "list"
    # An absolute path, or else a name on the Hugging Face hub.
    search_model: str | None = None
    always_list: tuple[str, ...] = ()
    max_name_length: Annotated[int, Meta(ge=16, le=128)] = 46
    cache: CacheConfig = field(default_factory=CacheConfig)
    redis: str | None = None
    auth: AuthConfig | Literal["none"] | None = None
    roles: dict[str, RoleConfig] = {}
    toolsets: dict[str, ToolsetConfig] = {}
    # The one that `serve --toolset` narrows everything to.
    toolset: str | None = None
    audit: AuditConfig | None = None
    public_url: str | None = None
    origins: tuple[str, ...] = ()
    tls: TlsConfig | None = None
    plugins: tuple[str, ...] = ()
    redact: bool | tuple[str, ...] | None = None
    limits: Limits = field(default_factory=Limits)
    # What `check` shows about the file, such as unknown keys.
    notes: tuple[str, ...] = ()
    # The client's files that went into it, or would if they existed.
    watched: tuple[str, ...] = ()
    # The files that `${file:…}` names outside the servers' settings.
    secret_files: tuple[str, ...] = ()
    # The whole of it. A command that runs only a part still keeps the rest's files from confined servers.
    as_read: "Config | None" = None

    @property
    def discoveries(self) -> set[Discovery]:
        """The kinds of discovery that some endpoint has."""
        return {self.discovery, *(each.discovery or self.discovery for each in self.toolsets.values())}

    @property
    def authenticates(self) -> bool:
        return isinstance(self.auth, AuthConfig)

    @property
    def signs_in(self) -> bool:
        return isinstance(self.auth, AuthConfig) and self.auth.sign_in is not None

    @property
    def has_accounts(self) -> bool:
        return self.authenticates and any(server.has_accounts for server in self.servers.values())

    @property
    def stores_users(self) -> bool:
        """Whether revoking a user takes the lasting store, and not the key file alone."""
        return isinstance(self.auth, AuthConfig) and bool(
            self.auth.sign_in or self.auth.jwt or self.has_accounts
        )
