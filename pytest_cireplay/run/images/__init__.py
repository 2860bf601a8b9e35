"""Pulls container images and unpacks them into the cache, without a container engine."""
