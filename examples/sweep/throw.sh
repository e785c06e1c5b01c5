#!/bin/sh
# How many metres a ball flies at SPEED metres a second and ANGLE degrees.
awk -v speed="$1" -v angle="$2" \
    'BEGIN { printf "%.1f\n", speed ^ 2 * sin(angle * atan2(0, -1) / 90) / 9.81 }'
