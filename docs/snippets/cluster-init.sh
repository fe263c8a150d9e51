#!/bin/sh
# CycleCloud. Save this as scripts/99-gate.sh, and the gate as files/gate.py, in the node array's last spec.
gate=/opt/nodewarden/gate.py
python=$(command -v python3 || echo /usr/libexec/platform-python)

install -D -m 755 "$CYCLECLOUD_SPEC_PATH/files/gate.py" "$gate"
"$python" -I "$gate" --admit
[ $? -ne 10 ]
