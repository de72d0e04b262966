pytest_plugins = ["scheduler.bench.plugin"]
