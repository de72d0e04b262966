"""`benchfleet run` as a script, which is the form that `ray submit` needs."""

from scheduler.cli.run import command

if __name__ == "__main__":
    command()
