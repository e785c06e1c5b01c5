#!/bin/sh
# The tools are on PATH, and reach the pool that this job was submitted to.
set -e
condor_submit --wait square.sub
echo "The sum of the squares is $(awk '{ sum += $1 } END { print sum }' square.*.out)"
