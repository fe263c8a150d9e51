#!/bin/sh
# Azure Batch. Give this and gate.py to the start task as resource files, and put it in front of your command:
#   /bin/sh batch-start-task.sh [SCRIPT [ARGUMENT ...]]
# The script is recorded under the name start-task.
gate=$PWD/gate.py
python=$(command -v python3 || echo /usr/libexec/platform-python)

status=0
if [ $# -gt 0 ]; then
    # Your script runs even if the gate is missing or damaged.
    if "$python" -I "$gate" --help | grep -q -e --wrap; then
        "$python" -I "$gate" --wrap start-task "$@"
    else
        "$@"
    fi
    status=$?
fi
"$python" -I "$gate" --admit
[ $? -ne 10 ] || exit 1
exit "$status"
