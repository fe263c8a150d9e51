#!/bin/sh
# Slurm's HealthCheckProgram. HealthCheckInterval must be above 0.
# If slurm.conf names a HealthCheckProgram already, put it in `previous`, and it still runs.
previous=
gate=/opt/nodewarden/gate.py
path=/opt/slurm/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

(
    cd / && export PATH="$path"
    # Slurm allows 60 seconds in all.
    timeout -s KILL 45 "$(command -v python3 || echo /usr/libexec/platform-python)" -I "$gate" --slurm
) >/dev/null
[ -z "$previous" ] || exec "$previous" "$@"
