"""Maven and Gradle in a job. Java ignores HOME and the usual variables for a proxy."""

import re
from pathlib import Path
from xml.etree import ElementTree

from coding_jobs.agents.environment import without_logins

_WITH_SECRETS = ("servers", "proxies", "localRepository")
_SECRET_NAME = re.compile(r"(?i)token|pass|secret|key|login|credential")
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


def maven_settings(users: str, cache: Path | None = None, proxy_port: int | None = None) -> str:
    """The user's mirrors and profiles without their logins, and with a job's repository and proxy if given."""
    try:
        settings = ElementTree.fromstring(users or "<settings/>")
    except ElementTree.ParseError:
        settings = ElementTree.Element("settings")
    for element in settings.iter():
        element.tag, element.attrib = element.tag.rpartition("}")[2], {}
    for parent in list(settings.iter()):
        for child in list(parent):
            is_by_variable = child.tag == "servers" and "${env." in "".join(child.itertext())
            if is_by_variable:
                child[:] = [each for each in child if re.fullmatch(r"\$\{env\.\w+\}", each.findtext("password") or "")]
            elif child.tag in _WITH_SECRETS or (parent.tag == "properties" and _SECRET_NAME.search(child.tag)):
                parent.remove(child)
    if cache:
        ElementTree.SubElement(settings, "localRepository").text = str(cache / "maven/repository")
    proxies = ElementTree.SubElement(settings, "proxies")
    for scheme in ("http", "https") if proxy_port else ():
        proxy = ElementTree.SubElement(proxies, "proxy")
        values = {"id": scheme, "protocol": scheme, "host": "127.0.0.1", "port": proxy_port}
        for name, value in (values | {"nonProxyHosts": _NOT_PROXIED}).items():
            ElementTree.SubElement(proxy, name).text = str(value)
    return without_logins(ElementTree.tostring(settings, encoding="unicode"))
