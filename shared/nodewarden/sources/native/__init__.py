"""Turns the clouds' own payloads into nodewarden events, calling no cloud."""
