from gpulab.cli import app

app(prog_name="gpulab")
