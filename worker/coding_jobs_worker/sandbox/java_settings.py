"""Maven and Gradle in a job. Java ignores HOME and the usual variables for a proxy."""

import re
from pathlib import Path
from xml.etree import ElementTree

from coding_jobs.agents.environment import without_logins

_BY_VARIABLE = re.compile(r"\$\{env\.\w+\}")
_PLAIN_PROPERTY = re.compile(r"(?i)(version|release|source|target|encoding|skip\w*)$")
_NOT_PROXIED = "localhost|127.0.0.1"


def java_variables(cache: Path, user_home: Path, proxy_port: int) -> dict[str, str]:
    proxy = [f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={proxy_port}" for scheme in ("http", "https")]
    # The launchers split these at spaces. Maven's repository is then found by its settings alone.
    places = [f"-Duser.home={user_home}", f"-Dmaven.repo.local={cache}/maven/repository"]
    return {
        "MAVEN_OPTS": " ".join([*proxy, *(each for each in places if " " not in each)]),
        "MAVEN_USER_HOME": str(cache / "maven"),
        "GRADLE_OPTS": " ".join(proxy),
    }


def _is_harmless(parent: ElementTree.Element, child: ElementTree.Element) -> bool:
    """What only refers to a variable stays, so that --env can supply a login on purpose."""
    if parent.tag == "servers":
        return bool(_BY_VARIABLE.fullmatch(child.findtext("password") or ""))
    if parent.tag == "server":
        return child.tag in ("id", "username", "password")
    if parent.tag == "properties":
        return bool(_PLAIN_PROPERTY.search(child.tag) or _BY_VARIABLE.fullmatch(child.text or ""))
    return child.tag not in ("proxies", "localRepository")


def maven_settings(users: str, cache: Path | None = None, proxy_port: int | None = None) -> str:
    """The user's mirrors and profiles without their logins, and with a job's repository and proxy if given."""
    try:
        settings = ElementTree.fromstring(users or "<settings/>")
    except ElementTree.ParseError:
        settings = ElementTree.Element("settings")
    for element in settings.iter():
        element.tag, element.attrib = element.tag.rpartition("}")[2], {}
    for parent in list(settings.iter()):
        parent[:] = [child for child in parent if _is_harmless(parent, child)]
    if cache:
        ElementTree.SubElement(settings, "localRepository").text = str(cache / "maven/repository")
    proxies = ElementTree.SubElement(settings, "proxies")
    for scheme in ("http", "https") if proxy_port else ():
        proxy = ElementTree.SubElement(proxies, "proxy")
        values = {"id": scheme, "protocol": scheme, "host": "127.0.0.1", "port": proxy_port}
        for name, value in (values | {"nonProxyHosts": _NOT_PROXIED}).items():
            ElementTree.SubElement(proxy, name).text = str(value)
    return without_logins(ElementTree.tostring(settings, encoding="unicode"))
