"""Tries the services that a config names besides its servers, for `check`."""

from trunkline.config.models import AuthConfig, Config, SignInConfig

_REDIS_PATIENCE = 2.0


async def service_problems(config: Config) -> list[str]:
    """Each service's library is loaded only for a config that names the service."""
    found = []
    if config.redis:
        found.append(await _redis_problem(config.redis))
    if isinstance(auth := config.auth, AuthConfig) and auth.sign_in and auth.sign_in.provider == "openid":
        found.append(await _issuer_problem(auth.sign_in, auth.allow_http))
    return [problem for problem in found if problem]


async def _redis_problem(url: str) -> str | None:
    from trunkline.util.redis import RedisConnection, RedisDown

    redis = RedisConnection(url, "results", _REDIS_PATIENCE)
    try:
        await redis.exchange(["PING"])
    except RedisDown as error:
        return f"redis: cannot use Redis: {str(error).rstrip('.')}. Check the URL, and that Redis is up."
    finally:
        await redis.close()
    return None


async def _issuer_problem(config: SignInConfig, allow_http: bool) -> str | None:
    from trunkline.access.signin.openid import OpenIdProvider
    from trunkline.core.provider_tokens import ProviderUnavailable

    provider = OpenIdProvider(config, allow_http)
    try:
        await provider.discover()
    except ProviderUnavailable as error:
        return f"auth.signIn.issuer: nobody can sign in. {error}"
    finally:
        await provider.close()
    return None
