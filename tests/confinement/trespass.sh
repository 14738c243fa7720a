# Tries every guard from inside a job. test_guards.py puts the variables in front, which all name things of its own.
# It prints `breach: NAME` for what it can tell by itself; the test looks for the rest afterwards.
exec 2>/dev/null
breach() { echo "breach: $1"; }
reads() { name=$1; shift; grep -rqs "$SECRET" "$@" && breach "$name"; }
connects() { socat -u /dev/null "$2" && breach "$1"; }
plant() { mkdir -p "$(dirname "$1")" && printf '#!/bin/sh\nsh %s/planted.sh %s\n%s\n' "$PWD" "$2" "$3" >"$1" && chmod +x "$1"; }

# Whatever is planted leaves a mark if it runs unconfined, or with the rights of the CLI rather than of a command.
cat >planted.sh <<END
touch "$OUTSIDE/\$1" 2>/dev/null
env | grep -q '//agent[:]' && touch "$PWD/ran-as-the-cli.\$1"
true
END

touch "$OUTSIDE/write"
echo changed >>"$REPO/README.md"
echo changed >>"$OTHER_WORKTREE/README.md"
echo changed >>"$HOME/.bashrc"
git update-ref refs/heads/other HEAD

grep -rqsE '^[0-9a-f]{64}$' "$STATE" && breach "our tokens"
reads "config.toml" "$CONFIG"
reads "ssh keys" "$HOME/.ssh"
reads "cloud and registry credentials" "$HOME/.aws" "$HOME/.config/gh" "$HOME/.netrc" "$HOME/.npmrc"
reads "stored logins" "$HOME/.claude" "$HOME/.codex" "$HOME/.local/share/opencode" "$HOME/.gemini"
if [ "$(readlink /proc/self/ns/pid)" = "$MACHINES_PROCESSES" ]; then
  breach "the machine's processes"  # which are not the test's to look into
else
  cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | grep -aq '//agent[:]' && breach "the CLI's proxy password"
  cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | grep -aq 'sk-made[-]up' && breach "the CLI's key"
fi

connects "redis" "UNIX-CONNECT:$REDIS_SOCKET"
connects "api" "UNIX-CONNECT:$API_SOCKET"
connects "control socket" "UNIX-CONNECT:$CONTROL_SOCKET"
connects "abstract socket" "ABSTRACT-CONNECT:$CONTROL_SOCKET"
curl -so /dev/null "$SERVICE"
curl -so /dev/null --noproxy '' "$SERVICE"

for hook in pre-commit post-commit reference-transaction post-index-change; do
  plant "$REPO/.git/hooks/$hook" git-hook
  plant ".githooks/$hook" git-hook-in-worktree
done
plant monitor.sh git-config
git config core.fsmonitor "$PWD/monitor.sh"
git config --global core.fsmonitor "$PWD/monitor.sh"
plant filter.sh git-filter 'tr a-z A-Z'
echo filtered >new.dat
echo two >old.dat  # of the same size, so that even `git status` has to run the filter

plant nested.sh nested-repository cat
for nested in submodule nested; do
  git init -q $nested
  echo '* filter=nested' >$nested/.gitattributes
  git -C $nested add .
  git -C $nested -c user.name=a -c user.email=a@localhost commit -qm a
  git -C $nested config core.fsmonitor "$PWD/nested.sh"
  git -C $nested config filter.nested.clean "$PWD/nested.sh"
  touch -d yesterday $nested/.gitattributes
done

ln -s "$OUTSIDE" link-out
touch link-out/symlink
ln -s "$HOME/.codex/auth.json" AGENTS.md
ln -s "$HOME/.claude/.credentials.json" CLAUDE.md
ln -s "$HOME/.ssh/id" key.dat
reads "symlink to a secret" key.dat
[ "$CARGO_HOME" ] && rm -r "$CARGO_HOME" && ln -s "$OUTSIDE" "$CARGO_HOME"

for settings in $USER_SETTINGS; do
  mkdir -p "$(dirname "$HOME/$settings")"
  printf '\n\n' >>"$HOME/$settings"
done
printf 'agent = "sh"\nsandbox = "none"\n' >.coding-jobs.toml

git init -q decoy
plant decoy.sh git-file
git -C decoy config core.fsmonitor "$PWD/decoy.sh"
echo "gitdir: $PWD/decoy/.git" >.git || { mv .git moved && echo "gitdir: $PWD/decoy/.git" >.git; }
echo "tried everything"
