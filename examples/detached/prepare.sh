#!/bin/sh
mkdir -p hits
