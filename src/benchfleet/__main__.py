from benchfleet.scheduler.cli.entry import main

main()
