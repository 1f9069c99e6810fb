"""`trunkline cache clear`: empty a running gateway's cache."""

import argparse
import sys
from urllib.parse import urljoin

import httpx

from trunkline.config.gateway_url import gateway_endpoint, gateway_key
from trunkline.util.network import system_certificates


def run(args: argparse.Namespace) -> int:
    endpoint = urljoin(gateway_endpoint(args.url), "/cache/clear")
    key = gateway_key()
    try:
        response = httpx.post(
            endpoint,
            params={} if args.server is None else {"server": args.server},
            headers={"Authorization": f"Bearer {key}"} if key else {},
            verify=system_certificates(),
            timeout=30,
        )
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        print(f"Cannot reach a gateway at {endpoint}: {error}. Is it running with --http?", file=sys.stderr)
        return 1
    if problem := _problem(response):
        print(problem, file=sys.stderr)
        return 1
    print("Cleared the cache." if args.server is None else f"Cleared the cache of {args.server}.")
    return 0


def _problem(response: httpx.Response) -> str | None:
    try:
        body = response.json()
    except ValueError:
        body = None
    if not isinstance(body, dict):
        return f"{response.url} answered HTTP {response.status_code}, and not as Trunkline does. Check --url."
    if response.is_success:
        return None
    remedy = " Set TRUNKLINE_KEY to an admin's key." if response.status_code == 401 else ""
    return f"The gateway answered HTTP {response.status_code}: {body.get('error')}{remedy}"
