"""Fake clouds that misbehave, behind the real SDKs, and the strategies that are scored against them."""
