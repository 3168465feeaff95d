"""Chooses the replica that holds each pool's queue, and forwards requests to it."""
