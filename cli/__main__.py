from playhead.cli.main import main

main(prog_name="playhead")
