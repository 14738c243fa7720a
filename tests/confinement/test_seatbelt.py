"""Only the profile's text: no test runs on a Mac."""

from pathlib import Path

from coding_jobs.confinement import Layout, seatbelt


def rules(**paths):
    return seatbelt.profile(Layout(cwd=Path("/w"), temp=Path("/t"), **paths)).splitlines()


def test_writes_and_the_network_are_denied_before_anything_is_opened():
    lines = rules()
    temp = lines.index('(allow file-read* file-write* network* (subpath "/t"))')
    assert lines[0] == "(version 1)"
    assert max(lines.index("(deny file-write*)"), lines.index("(deny network*)")) < temp


def test_deeper_paths_come_later_and_on_one_path_the_denial_does():
    lines = rules(
        readable=[Path("/h/.ssh/known_hosts"), Path("/h/.ssh")],
        hidden=[Path("/h/.ssh")],
        writable=[Path("/w")],
        protected=[Path("/w/.git")],
    )
    assert lines[-6:] == [
        '(allow file-read* file-write* network* (subpath "/w"))',
        '(allow file-read* (subpath "/h/.ssh"))',
        '(allow file-read* (subpath "/w/.git"))',
        '(deny file-write* (subpath "/w/.git"))',
        '(deny file-read-data file-write* (subpath "/h/.ssh"))',
        '(allow file-read* (subpath "/h/.ssh/known_hosts"))',
    ]


def test_homes_are_closed_and_the_keychain_is_for_a_cli_alone():
    assert [line for line in rules() if line.startswith('(deny file-read-data (subpath "/Users")')]
    assert ["SecurityServer" in "".join(rules(uses_keychain=each)) for each in (False, True)] == [True, False]


def test_a_path_is_resolved_and_cannot_end_its_rule(tmp_path):
    (tmp_path / "link").symlink_to('/x/é") (allow default')
    assert rules(readable=[tmp_path / "link"])[-1] == '(allow file-read* (subpath "/x/é\\") (allow default"))'
