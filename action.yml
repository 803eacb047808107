name: Verify wheels
description: Say which GPUs and machines each wheel runs on, and fail where it breaks a promise. Needs no GPU.
branding: {icon: check-circle, color: green}

inputs:
  wheels:
    description: Wheels, folders or patterns, one to a line.
    default: dist
  archs:
    description: The cubins, and with +PTX the PTX, that each wheel must hold, such as 8.0;9.0;12.0+PTX.
  gpus:
    description: GPUs that each wheel must run on, such as H100, rtx 5090.
  driver:
    description: The oldest NVIDIA driver that each wheel must run with, such as 580.
  max-size:
    description: The largest that a wheel may be, such as 100MB.
  alternatives:
    description: Patterns for libraries of which only one is loaded, one to a line.
  recipe:
    description: A recipe, whose promises and waivers then apply.
  job:
    description: The recipe's job that built the wheels.

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with:
        python-version: "3.12"
        update-environment: false
    - name: Install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv --clear "$RUNNER_TEMP/cuda-wheel-pipeline"
        "$RUNNER_TEMP/cuda-wheel-pipeline/bin/python" -m pip install --quiet \
          --constraint "$GITHUB_ACTION_PATH/scripts/versions.txt" "$GITHUB_ACTION_PATH"
    - name: Verify
      shell: bash
      env:
        WHEELS: ${{ inputs.wheels }}
        ARCHS: ${{ inputs.archs }}
        GPUS: ${{ inputs.gpus }}
        DRIVER: ${{ inputs.driver }}
        MAX_SIZE: ${{ inputs.max-size }}
        ALTERNATIVES: ${{ inputs.alternatives }}
        RECIPE: ${{ inputs.recipe }}
        JOB: ${{ inputs.job }}
      run: |
        words=()
        each_line() {
          while read -r line; do
            if [ -n "$line" ]; then words+=("$1$line"); fi
          done <<< "$2"
        }
        each_line --archs= "${ARCHS//$'\n'/ }"
        each_line --gpu= "$GPUS"
        each_line --driver= "$DRIVER"
        each_line --max-size= "$MAX_SIZE"
        each_line --alternatives= "$ALTERNATIVES"
        each_line --recipe= "$RECIPE"
        each_line --job= "$JOB"
        words+=(--)
        each_line "" "$WHEELS"
        "$RUNNER_TEMP/cuda-wheel-pipeline/bin/pipeline" verify --github "${words[@]}"
