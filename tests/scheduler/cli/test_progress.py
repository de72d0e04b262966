from benchfleet.scheduler.cli.output.progress import ProgressDisplay
from benchfleet.schemas.case import Case
from benchfleet.schemas.setting import Setting
from tests.support.commands import wait_until


def test_a_log_is_never_silent_for_long(capsys):
    def printed(words):
        return lambda: words in capsys.readouterr().err

    with ProgressDisplay(longest_silence_s=0.02) as progress:
        progress.say("starting Ray")
        wait_until(printed(" s: starting Ray"))
        progress.begin([Case(model=name, setting=Setting()) for name in "abc"])
        progress.working("w0", "net: timing; latency +2.0% after 4 pair(s)")
        wait_until(printed(" s, 0 of 3 done: w0  net: timing; latency +2.0% after 4 pair(s)"))
