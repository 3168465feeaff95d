import json
import signal
import socket
import stat
import subprocess
import sys
import urllib.request

import pytest

from brink.dev.lab import Lab, Shape, client, run_in
from brink.errors import BadInput, BrinkError
from tests.support.lab import run_python, shared_lab
from tests.support.waiting import LAB_PATIENCE_S, eventually

pytestmark = [pytest.mark.lab, pytest.mark.soak, pytest.mark.timeout(2 * LAB_PATIENCE_S)]


@pytest.fixture
def lab(pytestconfig):
    return shared_lab(pytestconfig)[0]


@pytest.fixture
def web_port(pytestconfig):
    return shared_lab(pytestconfig)[1]


def sh(lab, script):
    done = lab.run(["sh", "-ec", script], timeout_s=LAB_PATIENCE_S)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def wait_until_gone(lab, pid):
    eventually(lambda: lab.run(["test", "-e", f"/proc/{pid}"]).returncode)


def test_a_command_runs_as_root_with_its_arguments_environment_and_exit_code(lab):
    script = 'id -u; printf "%s|" "$A" "$1" >&2; exit 3'
    done = run_in(lab.dir, ["sh", "-c", script, "sh", "$(no) 'shell'"], env={"A": "é\n"})
    assert (done.returncode, done.stdout, done.stderr) == (3, "0\n", "é\n|$(no) 'shell'|")
    assert lab.run(["no-such-program"]).returncode == 127


def test_long_output_arrives_whole_and_a_background_child_does_not_delay_it(lab):
    assert sh(lab, "sleep 600 & seq 100000").split() == [str(n) for n in range(1, 100001)]


def test_the_lab_has_the_shape_that_was_asked_for(lab):
    assert sh(lab, "cat /sys/devices/system/node/node*/cpulist").split() == ["0-3", "4-7"]
    assert sh(lab, "cat /sys/devices/system/cpu/cpu3/topology/thread_siblings_list") == "2-3"
    assert sh(lab, "cat /sys/devices/system/cpu/smt/control") == "on"
    assert {"cpuset", "memory", "pids"} <= set(sh(lab, "cat /sys/fs/cgroup/cgroup.controllers").split())


def test_only_writes_to_the_shared_folder_reach_this_machine(lab):
    (lab.dir.parent / "outside").write_text("original")
    (lab.share / "in").write_text("hello")
    assert sh(lab, "cat ../../outside; echo changed >../../outside; cp in out") == "original"
    assert (lab.share / "out").read_text() == "hello"
    assert (lab.dir.parent / "outside").read_text() == "original"


def test_the_state_folder_can_hold_jails(lab):
    script = """cd /var/lib/brink
        mknod kvm c 10 232; : <>kvm
        truncate -s 1G sparse; ln sparse link; stat -c '%h %b' link
        python -IS -c 'import _socket as s; s.socket(s.AF_UNIX).bind("socket")'; test -S socket"""
    assert sh(lab, script) == "2 0"


def test_firecracker_is_at_hand_and_modules_load_on_demand(lab):
    assert sh(lab, '"$BRINK_FIRECRACKER" --version').startswith("Firecracker v")
    assert sh(lab, "busybox ip link add dummy7 type dummy; ls /sys/class/net").split()[0].startswith("dummy")


@pytest.mark.soak
def test_the_doctors_guests_come_and_go_without_the_kernel_patching_itself(lab):
    def patches():
        return int(sh(lab, "cat /sys/kernel/tracing/kprobe_profile").split()[1])

    probe = """mount -t tracefs none /sys/kernel/tracing; cd /sys/kernel/tracing
        echo p:patch jump_label_update >kprobe_events; echo 1 >events/kprobes/enable"""
    sh(lab, probe)
    ours = "find /var/lib/brink /sys/fs/cgroup -mindepth 1 -name 'brink*'"
    # An earlier test leaves it empty.
    sh(lab, "! test -d /sys/fs/cgroup/brink || rmdir /sys/fs/cgroup/brink")
    before = patches()
    said = json.loads(run_python(lab, "-m", "brink", "doctor", "-o", "json"))
    assert said["usable"] == {"Firecracker": True, "Process": True}
    assert [finding["level"] for finding in said["findings"] if finding["check"] == "Guest"] == ["Ok", "Ok"]
    assert sh(lab, ours) == ""
    assert patches() == before

    # The probe does see a flip. No CPU runs the code of this key, so it is a safe one.
    sh(lab, "echo 1 >/proc/sys/kernel/bpf_stats_enabled")
    assert patches() > before


def test_a_forwarded_port_reaches_a_server_in_the_lab(lab, web_port):
    sh(lab, "echo served >index.html; busybox httpd -p 80")
    with urllib.request.urlopen(f"http://127.0.0.1:{web_port}/", timeout=LAB_PATIENCE_S) as response:
        assert response.read() == b"served\n"


def test_nothing_runs_for_a_caller_without_the_secret(lab):
    access = lab.dir / client.ACCESS_FILE
    request = json.dumps({"argv": ["touch", "intruded"], "env": {}, "cwd": ""})
    with socket.create_connection(("127.0.0.1", json.loads(access.read_text())["port"]), 60) as connection:
        connection.sendall(f"{'0' * 64}\n{request}\n".encode())
        assert connection.recv(1) == b""
    assert not (lab.share / "intruded").exists()
    assert stat.S_IMODE(access.parent.stat().st_mode) == 0o700


def test_a_command_that_overruns_is_killed(lab):
    for seconds in (1, 10, 100):  # Until the command has had the time to start.
        with pytest.raises(BrinkError, match=f"killed in the lab after {seconds} s") as caught:
            lab.run(["sh", "-c", "echo $$; exec sleep 600"], timeout_s=seconds)
        if (pid := str(caught.value).split()[-1]).isdecimal():
            break
    wait_until_gone(lab, int(pid))


def test_killing_a_stand_in_kills_its_command_but_not_the_commands_children(lab):
    argv = [sys.executable, "-m", "brink.dev.lab", lab.dir, "sh", "-c", "sleep 600 & echo $$ $!; wait"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as stand_in:
        command, child = map(int, stand_in.stdout.readline().split())
        stand_in.send_signal(signal.SIGKILL)
    wait_until_gone(lab, command)
    assert sh(lab, f"cat /proc/{child}/comm") == "sleep"


def test_python_finds_its_bytecode_ready_made(lab):
    log = sh(lab, "python -v -c 'import asyncio' 2>/scratch/log; cat /scratch/log")
    loaded = [line for line in log.splitlines() if line.startswith("# code object from")]
    assert len(loaded) > 20
    assert [line for line in loaded if not line.endswith(".pyc'")] == []


def test_python_reads_its_modules_from_the_labs_own_disk(lab):
    # filefrag's ioctl: ext4 can tell where a file lies, and 9p cannot.
    script = """import asyncio, fcntl, struct
for file in (asyncio.__file__, asyncio.__cached__):
    fcntl.ioctl(open(file), 0xC020660B, struct.pack("=QQ4I", 0, 1 << 20, 0, 0, 0, 0))"""
    run_python(lab, "-c", script)


def test_a_failing_script_fails_the_test_with_its_output(lab):
    with pytest.raises(pytest.fail.Exception, match="ZeroDivisionError"):
        run_python(lab, "-c", "1 / 0")


def test_a_second_lab_cannot_take_the_folder_of_the_first(lab):
    with pytest.raises(BrinkError, match="already runs"), Lab(lab.dir):
        pass
    assert sh(lab, "echo alive") == "alive"


@pytest.mark.parametrize("shape", [{"cores": 0}, {"sockets": 16, "cores": 16}, {"memory_mib": 64}])
def test_a_shape_that_cannot_boot_is_refused(shape):
    with pytest.raises(BadInput):
        Shape(**shape)
