#!/usr/bin/env bash
# Claude Code, Codex, Gemini CLI and opencode from their makers' npm packages, and what it takes to
# run them in a terminal and without a network.
source "$(dirname "$0")/common.sh"

have tmux ip unshare || apt_install tmux iproute2 util-linux

# Without install scripts, two of them are started from the package for this processor.
arch=$(node -p process.arch)
claude=@anthropic-ai/claude-code-linux-$arch
opencode=opencode-linux-$arch
packages=("$claude@2.1.358" @openai/codex@0.177.3 @google/gemini-cli@0.72.0 "$opencode@1.19.5")
prefix=$CACHE/clients

if [[ $(cat "$prefix/installed" 2>/dev/null) != "${packages[*]}" ]]; then
  say "installing ${packages[*]}"
  rm -rf "$prefix"
  npm install --prefix "$prefix" --ignore-scripts --no-audit --no-fund --loglevel=error "${packages[@]}" >&2
  modules=$prefix/node_modules
  ln -sf "$modules/$claude/claude" "$modules/$opencode/bin/opencode" "$modules"/.bin/{codex,gemini} "$BIN"
  echo "${packages[*]}" >"$prefix/installed"
fi
