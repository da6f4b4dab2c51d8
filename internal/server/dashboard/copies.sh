#!/bin/sh
# Runs cp or cmp on each file that web/lib takes unchanged from an npm package.
set -eu
cd "$(dirname "$0")"
"$1" node_modules/preact/dist/preact.mjs web/lib/preact.js
"$1" node_modules/preact/hooks/dist/hooks.mjs web/lib/preact-hooks.js
"$1" node_modules/preact/LICENSE web/lib/preact-LICENSE.txt
"$1" node_modules/uplot/dist/uPlot.esm.js web/lib/uplot.js
"$1" node_modules/uplot/dist/uPlot.min.css web/lib/uplot.css
"$1" node_modules/uplot/LICENSE web/lib/uplot-LICENSE.txt
