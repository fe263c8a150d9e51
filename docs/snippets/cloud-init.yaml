#cloud-config
# Give this as a part of its own after your other user data, or copy the entry into your runcmd,
# before whatever starts the scheduler's daemon.
merge_how:
  - name: list
    settings: [append]
  - name: dict
    settings: [no_replace, recurse_list]
runcmd:
  - |
    status_before_gate=$?
    gate_url=https://storage.example.com/gate.py
    gate=/opt/nodewarden/gate.py
    gate_status=0
    [ -s "$gate" ] || curl -fsS --max-time 30 --create-dirs -o "$gate" "$gate_url" || rm -f "$gate"
    "$(command -v python3 || echo /usr/libexec/platform-python)" -I "$gate" --admit || gate_status=$?
    [ "$gate_status" -ne 10 ] || exit 1
    # Only runcmd's last status counts, so this must not hide that of the command before.
    (exit "$status_before_gate")
