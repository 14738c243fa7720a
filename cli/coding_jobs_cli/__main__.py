from coding_jobs_cli.main import main

main()
