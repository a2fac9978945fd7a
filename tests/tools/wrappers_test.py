"""`headrace run` and `headrace profile` must not stand between a program and its user."""

import fcntl
import functools
import json
import os
import pty
import select
import signal
import subprocess
import sys
import termios
import time
from pathlib import Path

from support import COMMAND, DRIVER, InFolder, environment, execute, headrace, main

# It names each signal that it gets, and exits with 7 at the end of its input. A handler cannot do
# the naming: Python puts it off until a blocking call returns if the signal comes just before the
# call, and runs it once for two signals in a row. The wakeup pipe gets a byte at once, for each.
LISTENER = """
import os, select, signal, sys
heard, told = os.pipe2(os.O_NONBLOCK)
signal.set_wakeup_fd(told)
for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGCONT):
    signal.signal(each, lambda number, frame: None)
print("ready", flush=True)
while True:
    if heard in select.select([heard, 0], [], [])[0]:
        print(signal.Signals(os.read(heard, 1)[0]).name, flush=True)
    elif not os.read(0, 4096):
        sys.exit(7)
"""


def status_of(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(f"{field}:"))


def is_stopped(pid):
    return status_of(pid, "State") == "T"


class Transparent:
    wrapper = ()

    def wrapped(self, *program, **options):
        return headrace(*self.wrapper, "--", *program, **DRIVER | options)

    def start(self, *program, **options):
        options = {"stdin": subprocess.PIPE, "process_group": 0} | options
        started = subprocess.Popen(
            [COMMAND, *self.wrapper, "--", *program],
            env=environment(**DRIVER),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            **options,
        )
        self.enterContext(started)
        self.addCleanup(started.kill)
        return started

    def listener(self, script=LISTENER, **options):
        started = self.start(sys.executable, "-c", script, **options)
        self.assertEqual(self.line_of(started), "ready")
        return started

    def line_of(self, process):
        self.assertTrue(select.select([process.stdout], [], [], 60)[0], "the program is silent")
        return process.stdout.readline().decode().strip()

    def test_arguments_arrive_unchanged(self):
        words = ["--help", "-q", "--", "", "[a,b]", "run", "++", "a b", "$x", "'", "\n", "\udcff"]
        script = "import json, sys; print(json.dumps(sys.argv[1:]))"
        self.assertEqual(
            json.loads(self.wrapped(sys.executable, "-c", script, *words).stdout), words
        )

    def test_streams_and_the_status_pass_through(self):
        run = self.wrapped("sh", "-c", "cat; echo oops >&2; exit 42", stdin="hello")
        self.assertEqual((run.returncode, run.stdout), (42, "hello"))
        self.assertTrue(run.stderr.startswith("oops\n"))

    def test_descriptors_and_signal_settings_are_inherited_as_they_are(self):
        show = "grep -E 'SigBlk|SigIgn' /proc/self/status; ls /proc/self/fd"

        def seen(*wrapper):
            start = ("env", "--ignore-signal=HUP,CHLD", "--block-signal=USR2")
            return [
                execute(
                    "sh",
                    "-c",
                    'exec "$@" <&-',
                    "-",
                    *start,
                    *wrapper,
                    "sh",
                    "-c",
                    f"exec {each}",
                    **DRIVER,
                ).stdout
                for each in show.split("; ")
            ]

        self.assertEqual(seen(COMMAND, *self.wrapper, "--"), seen())

    def test_death_by_a_signal_is_passed_on(self):
        for number in (signal.SIGSEGV, signal.SIGINT, signal.SIGKILL, signal.SIGPIPE):
            script = f"ulimit -c 0; kill -{number.value} $$"
            run = self.wrapped("env", "--default-signal", "sh", "-c", script)
            self.assertEqual(run.returncode, -number)

    def test_signals_reach_the_program(self):
        started = self.listener()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1):
            started.send_signal(number)
            self.assertEqual(self.line_of(started), number.name)
        started.stdin.close()
        self.assertEqual(started.wait(60), 7)

    def test_a_signal_to_the_group_arrives_once(self):
        started = self.listener()
        for _ in range(5):
            os.killpg(started.pid, signal.SIGINT)
            self.assertEqual(self.line_of(started), "SIGINT")
            started.send_signal(signal.SIGTERM)  # It is passed on after the first.
            self.assertEqual(self.line_of(started), "SIGTERM")

    def test_a_stop_that_the_program_ignores_stops_nothing(self):
        started = self.listener(
            script="import signal; signal.signal(20, signal.SIG_IGN)" + LISTENER
        )
        started.send_signal(signal.SIGTSTP)
        started.send_signal(signal.SIGTERM)
        self.assertEqual(self.line_of(started), "SIGTERM")
        started.stdin.close()
        self.assertEqual(started.wait(60), 7)

    def test_a_reader_sees_the_program_close_its_output(self):
        started = self.listener(
            script='import os; print("ready", flush=True); os.close(1); input()'
        )
        self.assertEqual(self.line_of(started), "")
        self.assertIsNone(started.poll())

    def test_it_stops_and_continues_with_the_program(self):
        started = self.listener()
        started.send_signal(signal.SIGTSTP)
        self.assertEqual(os.WSTOPSIG(os.waitpid(started.pid, os.WUNTRACED)[1]), signal.SIGTSTP)
        started.send_signal(signal.SIGCONT)
        self.assertEqual(self.line_of(started), "SIGCONT")

    def test_ctrl_c_arrives_once(self):
        keyboard, terminal = pty.openpty()
        self.addCleanup(os.close, keyboard)
        self.addCleanup(os.close, terminal)

        def take_terminal():
            os.setsid()
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)

        started = self.listener(stdin=terminal, process_group=None, preexec_fn=take_terminal)
        os.write(keyboard, b"\x03")
        self.assertEqual(self.line_of(started), "SIGINT")
        started.send_signal(signal.SIGTERM)
        self.assertEqual(self.line_of(started), "SIGTERM")
        os.write(keyboard, b"\x04")
        self.assertEqual(started.wait(60), 7)

    def test_killing_the_wrapper_kills_the_program(self):
        started = self.listener()
        started.kill()
        self.assertEqual(self.line_of(started), "")

    def test_a_program_that_cannot_start_gets_a_shells_status(self):
        Path("plain").touch()
        self.assert_refused(self.wrapped("no-such-program"), '"no-such-program": No such', 127)
        self.assert_refused(self.wrapped("./plain"), "Permission denied", 126)
        closed = ("sh", "-c", 'exec "$@" <&- >&-', "-", COMMAND, *self.wrapper)
        self.assert_refused(execute(*closed, "--", "./plain", **DRIVER), "Permission denied", 126)
        self.assertEqual([each.name for each in self.folder.iterdir()], ["plain"])

    def test_the_program_has_to_follow_two_dashes(self):
        for arguments in ([], ["--"], ["true"], ["true", "--", "true"]):
            self.assert_refused(headrace(*self.wrapper, *arguments), "-- PROGRAM", status=2)


class Relaying(Transparent):
    """The races of a wrapper that stays beside the program."""

    def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            self.assertLess(time.monotonic(), deadline, "it never happened")
            os.sched_yield()

    def children_of(self, wrapper):
        listed = Path(f"/proc/{wrapper.pid}/task/{wrapper.pid}/children")
        if not listed.exists():
            self.skipTest("needs a kernel that lists children")
        return [int(each) for each in listed.read_text().split()]

    def program_of(self, wrapper):
        children = self.children_of(wrapper)
        return next(each for each in children if status_of(each, "Name") != "signal-witness")

    def hand_over(self, wrapper, number):
        """Returns when the wrapper has taken the signal, some 20 ms before it passes it on."""
        wrapper.send_signal(number)
        self.until(lambda: not int(status_of(wrapper.pid, "ShdPnd"), 16) >> (number - 1) & 1)

    def assert_runs_on(self, started):
        self.assertEqual(self.line_of(started), "SIGCONT")
        started.send_signal(signal.SIGTERM)
        self.assertEqual(self.line_of(started), "SIGTERM")
        started.stdin.close()
        self.assertEqual(started.wait(60), 7)

    def test_a_signal_that_the_program_has_handled_is_not_sent_again(self):
        started = self.listener()
        started.send_signal(signal.SIGSTOP)  # Or the two might merge while they are pending.
        self.until(lambda: is_stopped(started.pid))
        os.killpg(started.pid, signal.SIGINT)
        self.assertEqual(self.line_of(started), "SIGINT")
        started.send_signal(signal.SIGCONT)
        self.assert_runs_on(started)

    def test_a_continue_calls_off_a_stop_on_its_way(self):
        for send in (os.kill, os.killpg):
            with self.subTest(send.__name__):
                started = self.listener()
                program = self.program_of(started)
                os.kill(program, signal.SIGSTOP)  # So the wrapper is ready to follow at once.
                self.until(functools.partial(is_stopped, program))
                self.hand_over(started, signal.SIGTSTP)
                send(started.pid, signal.SIGCONT)
                self.assert_runs_on(started)

    def test_a_stop_calls_off_a_continue_on_its_way(self):
        started = self.listener()
        self.hand_over(started, signal.SIGCONT)
        os.killpg(started.pid, signal.SIGTSTP)
        self.until(lambda: is_stopped(started.pid))
        self.assertTrue(is_stopped(self.program_of(started)))

    def starting(self, children):
        started = self.start("cat")
        self.until(lambda: len(self.children_of(started)) >= children)
        return started

    def test_a_signal_to_the_group_is_not_lost_at_the_start(self):
        for children in (1, 2) * 15:
            started = self.starting(children)
            os.killpg(started.pid, signal.SIGTERM)
            self.assertEqual(started.wait(60), -signal.SIGTERM)

    def test_it_stops_with_a_program_that_has_barely_started(self):
        for children in (1, 2) * 15:
            started = self.starting(children)
            os.killpg(started.pid, signal.SIGTSTP)
            self.until(functools.partial(is_stopped, started.pid))
            os.killpg(started.pid, signal.SIGCONT)
            started.stdin.close()
            self.assertEqual(started.wait(60), 0)


class Run(Relaying, InFolder):
    wrapper = ("run",)


class QuietRun(Transparent, InFolder):
    wrapper = ("run", "--quiet")


class Profile(Relaying, InFolder):
    wrapper = ("profile",)


if __name__ == "__main__":
    main()
