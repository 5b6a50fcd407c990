#!/bin/sh
exec /usr/bin/host-ledger install
