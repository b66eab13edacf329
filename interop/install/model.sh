#!/usr/bin/env bash
# The real embedding model, which sovr itself downloads and checks, in a home kept between runs.
source "$(dirname "$0")/common.sh"

SOVR_MCP_HOME=$CACHE/model-home "$SOVR_BIN/sovr" memory setup >&2
