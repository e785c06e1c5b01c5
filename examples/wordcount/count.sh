#!/bin/sh
commonest=$(tr -cs '[:alpha:]' '\n' <"$1" | tr '[:upper:]' '[:lower:]' | sort | uniq -c | sort -k1,1nr -k2 | head -n 1)
echo "$1: $(wc -w <"$1") words, most often \"${commonest##* }\"; counted on $(uname -n)"
