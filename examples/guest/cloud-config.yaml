#cloud-config
# Runs Coder's agent as the user `coder`, with the secrets CODER_AGENT_TOKEN and CODER_INIT_SCRIPT of the latest start.
# For Debian and Ubuntu. The three files are those in linux/.
users:
  - name: coder
    # Fixed, so that a home on a data disk keeps its owner across a rebuild.
    uid: 1000
    shell: /bin/bash
    sudo: ALL=(ALL) NOPASSWD:ALL

runcmd:
  - command -v qemu-ga || { apt-get update && apt-get install --yes qemu-guest-agent; }
  - systemctl start qemu-guest-agent.service
  - systemctl enable --now hostler-secrets.service

write_files:
  - path: /etc/hostler/refresh
    permissions: "0755"
    content: |
      #!/bin/sh
      # Copies the secrets from Hostler's CD to /run/hostler/secrets, and restarts Coder's agent if they have changed.
      # It runs at every boot, and when the agent has swapped the CD. Exit code 0 tells the agent that they have arrived.
      set -eu
      umask 077
      PATH=/usr/sbin:/usr/bin:/sbin:/bin

      mkdir -p /run/hostler/cd
      cd /run/hostler
      exec 9>lock
      flock 9

      fetch() {
          for drive in /dev/sr*; do
              # Reading the label from the drive closes its tray and makes the kernel notice a new CD. A cache would not.
              label=$(dd if="$drive" bs=8 skip=4101 count=4 2>/dev/null | tr -d ' \0')
              [ "$label" = HOSTLER ] || continue
              rm -rf new
              mount -t iso9660 -o ro "$drive" cd || continue
              copied=true
              cp -R cd new || copied=false
              # A mounted CD would keep the tray locked.
              umount cd
              "$copied" && return
          done
          return 1
      }

      deadline=$(($(date +%s) + 20))
      until fetch; do
          if [ "$(date +%s)" -ge "$deadline" ]; then
              echo "found no CD with the label HOSTLER" >&2
              exit 1
          fi
          sleep 1
      done

      digest() {
          find "$1" -type f -exec sha256sum {} + 2>/dev/null | sed "s| $1/||" | sort
      }

      if [ "$(digest new)" = "$(digest secrets)" ]; then
          rm -rf new
      else
          chmod -R u=rwX,go= new
          rm -rf secrets
          mv new secrets
          systemctl --no-block restart coder-agent.service
      fi
  - path: /etc/systemd/system/hostler-secrets.service
    content: |
      [Unit]
      Description=Fetch the secrets from Hostler's CD

      [Service]
      ExecStart=/etc/hostler/refresh

      [Install]
      WantedBy=multi-user.target
  - path: /etc/systemd/system/coder-agent.service
    content: |
      # /etc/hostler/refresh starts this once the secrets are there.
      [Unit]
      Description=Coder's agent
      Wants=network-online.target
      After=network-online.target
      RequiresMountsFor=/home/coder

      [Service]
      User=coder
      LoadCredential=token:/run/hostler/secrets/CODER_AGENT_TOKEN
      LoadCredential=init:/run/hostler/secrets/CODER_INIT_SCRIPT
      ExecStart=/usr/bin/env CODER_AGENT_TOKEN_FILE=${CREDENTIALS_DIRECTORY}/token /bin/sh ${CREDENTIALS_DIRECTORY}/init
      Restart=always
      RestartSec=10
      # A new token must not end what the user left running.
      KillMode=process
