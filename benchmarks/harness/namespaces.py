"""Two test hosts on this machine: network namespaces that reach each other and nothing else."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import time
from pathlib import Path

ADDRESSES = ["192.0.2.1", "192.0.2.2"]
NAMES = ["near", "far"]


def run(command):
    return subprocess.run(command.split(), check=True, capture_output=True, text=True).stdout


class TwoHosts(contextlib.ExitStack):
    """Needs root."""

    def __enter__(self):
        self._spaces = [f"dlbench-{secrets.token_hex(4)}-{name}" for name in NAMES]
        with contextlib.ExitStack() as cleanup:
            for host, space in enumerate(self._spaces):
                run(f"ip netns add {space}")
                cleanup.callback(run, f"ip netns delete {space}")
                cleanup.callback(self._end_processes, host)
            near, far = self._spaces
            run(f"ip link add wire netns {near} type veth peer wire netns {far}")
            for space, address in zip(self._spaces, ADDRESSES, strict=True):
                run(f"ip -n {space} address add {address}/24 dev wire")
                run(f"ip -n {space} link set wire up")
                run(f"ip -n {space} link set lo up")
            self.push(cleanup.pop_all())
        self.servers = []
        return self

    def on(self, host):
        """What goes before a command."""
        return ["ip", "netns", "exec", self._spaces[host]]

    def processes(self, host):
        return [int(pid) for pid in run(f"ip netns pids {self._spaces[host]}").split()]

    def _end_processes(self, host):
        for pid in self.processes(host):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def limit(self, megabits):
        bucket = f"tbf rate {megabits}mbit burst 128k latency 50ms"
        for space in self._spaces:
            run(f"tc -n {space} qdisc replace dev wire root {bucket}")

    def cut(self):
        run(f"ip -n {self._spaces[1]} link set wire down")

    def serve_ssh(self, folder):
        """Gives each host a name and an sshd. Returns the variables with which mpirun gets in."""
        key = Path(folder, "key")
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        known = Path(folder, "known_hosts")
        known.write_text(f"{','.join(ADDRESSES)} {key.with_suffix('.pub').read_text()}")
        Path("/run/sshd").mkdir(exist_ok=True)
        for host, (name, address) in enumerate(zip(NAMES, ADDRESSES, strict=True)):
            settings = {
                "ListenAddress": address,
                "HostKey": key,
                "AuthorizedKeysFile": f"{key}.pub",
                "PidFile": "none",
                "StrictModes": "no",
                "PasswordAuthentication": "no",
                "KbdInteractiveAuthentication": "no",
            }
            sshd = [shutil.which("sshd") or "/usr/sbin/sshd", "-D", "-f", "/dev/null"]
            sshd += [f"-o{setting}={value}" for setting, value in settings.items()]
            named = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', name]
            self.servers.append(server := subprocess.Popen([*self.on(host), *named, *sshd]))
            self.callback(server.wait)
            self.callback(server.kill)
            while ":22 " not in run(f"ip netns exec {self._spaces[host]} ss -ltn"):
                assert server.poll() is None, "sshd did not start"
                time.sleep(0.05)
        return {"OMPI_MCA_plm_rsh_args": f"-F none -i {key} -o UserKnownHostsFile={known}"}
