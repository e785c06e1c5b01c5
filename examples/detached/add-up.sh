#!/bin/sh
awk '{ sum += $1 } END { printf "%.1f\n", 4 * sum / (NR * 1e6) }' hits/* >pi.txt
