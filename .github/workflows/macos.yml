name: macos

on:
  workflow_dispatch:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  test:
    runs-on: macos-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup update stable
      # The tests' stand-ins are shell scripts that expect GNU's tools.
      - run: |
          brew install bash coreutils findutils gnu-sed grep tmux util-linux
          for package in coreutils findutils gnu-sed grep; do
            echo "$(brew --prefix "$package")/libexec/gnubin" >>"$GITHUB_PATH"
          done
          echo "$(brew --prefix util-linux)/bin" >>"$GITHUB_PATH"
      - run: cargo +stable run --locked -- demo
      # Those that are ignored need Linux's network namespaces.
      - run: cargo +stable test --locked --no-fail-fast
