"""Stored logins that have expired, and a vendor on loopback that refreshes them."""

import base64
import json
import ssl
import subprocess

from tests.support.machine import write_files

OLD_REFRESH_TOKEN, NEW_REFRESH_TOKEN = "old-refresh-token", "new-refresh-token"


def _vendor(machine, new_site, upstream, *hosts):
    """The address for a refresh is fixed, so the user's proxy leads it to a server whose certificate they trust."""
    key, certificate = machine.folder / "vendor.key", machine.folder / "vendor.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=vendor -addext"
    names = "subjectAltName=" + ",".join(f"DNS:{host}" for host in hosts)
    argv = [*request.split(), names, "-keyout", key, "-out", certificate]
    subprocess.run(argv, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    vendor = new_site(tls)
    upstream.tunnels |= {f"{host}:443": vendor.server_port for host in hosts}
    machine.env["NODE_EXTRA_CA_CERTS"] = str(certificate)
    return vendor


def _claude_code(machine, new_site, upstream):
    vendor = _vendor(machine, new_site, upstream, "platform.claude.com")
    scopes = ["user:inference", "user:profile"]
    fresh = {"access_token": "new", "refresh_token": NEW_REFRESH_TOKEN, "expires_in": 36000, "scope": " ".join(scopes)}
    vendor.pages["/v1/oauth/token"] = json.dumps(fresh).encode()
    login = {"accessToken": "old", "refreshToken": OLD_REFRESH_TOKEN, "expiresAt": 1000, "scopes": scopes}
    write_files(machine.user_home, {".claude/.credentials.json": json.dumps({"claudeAiOauth": login})})
    machine.env["ANTHROPIC_BASE_URL"] = machine.model.url
    machine.configure(scripted_agents=False)
    return machine.user_home / ".claude/.credentials.json", "new"


def _web_token(expires):
    claims = {"exp": expires, "https://api.openai.com/auth": {"chatgpt_account_id": "a", "chatgpt_plan_type": "plus"}}
    parts = (json.dumps({"alg": "none"}), json.dumps(claims), "signature")
    return ".".join(base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in parts)


def _codex(machine, new_site, upstream):
    vendor, old, new = new_site(), _web_token(1), _web_token(4_000_000_000)
    fresh = {"id_token": new, "access_token": new, "refresh_token": NEW_REFRESH_TOKEN}
    vendor.pages["/token"] = json.dumps(fresh).encode()
    tokens = {"id_token": old, "access_token": old, "refresh_token": OLD_REFRESH_TOKEN, "account_id": "a"}
    config = (machine.user_home / ".codex/config.toml").read_text()
    config = config.replace('env_key = "SCRIPTED_KEY"', "requires_openai_auth = true")
    files = {
        ".codex/auth.json": json.dumps(
            {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"}
        ),
        ".codex/config.toml": f'chatgpt_base_url = "{vendor.url}/"\n{config}',
    }
    write_files(machine.user_home, files)
    override = f'agents.codex.extra_env.CODEX_REFRESH_TOKEN_URL_OVERRIDE = "{vendor.url}/token"\n'
    machine.configure(override, scripted_agents=False)
    return machine.user_home / ".codex/auth.json", new


def _opencode(machine, new_site, upstream):
    vendor = _vendor(machine, new_site, upstream, "auth.openai.com", "chatgpt.com")
    fresh = {"id_token": _web_token(1), "access_token": "new", "refresh_token": NEW_REFRESH_TOKEN, "expires_in": 3600}
    vendor.pages["/oauth/token"] = json.dumps(fresh).encode()
    vendor.relays["/backend-api/codex/responses"] = machine.model.server_port
    login = {"openai": {"type": "oauth", "access": "old", "refresh": OLD_REFRESH_TOKEN, "expires": 1000}}
    name = ".local/share/opencode/auth.json"
    write_files(machine.user_home, {name: json.dumps(login), ".config/opencode/opencode.json": "{}"})
    machine.configure(scripted_agents=False)
    return machine.user_home / name, "new"


def _gemini(machine, new_site, upstream):
    vendor = _vendor(machine, new_site, upstream, "oauth2.googleapis.com", "cloudcode-pa.googleapis.com")
    account = {"currentTier": {"id": "free-tier"}, "cloudaicompanionProject": "any"}
    pages = {
        "/token": {"access_token": "new", "expires_in": 3600},
        "/tokeninfo": {"expires_in": 3600, "scope": "any"},
        "/v1internal:loadCodeAssist": account,
    }
    vendor.pages |= {path: json.dumps(page).encode() for path, page in pages.items()}
    vendor.relays["/v1internal:streamGenerateContent"] = machine.model.server_port
    login = {"access_token": "old", "refresh_token": OLD_REFRESH_TOKEN, "expiry_date": 1000}
    write_files(machine.user_home, {".gemini/oauth_creds.json": json.dumps(login)})
    machine.configure(scripted_agents=False)
    return machine.user_home / ".gemini/oauth_creds.json", "new"


# Each agent -> what logs it in. That returns the login's file, and the access token that a refresh will give.
EXPIRED_LOGINS = {"claude-code": _claude_code, "codex": _codex, "opencode": _opencode, "gemini": _gemini}
