# Generated; do not edit. Change the recipe, then run: pipeline gen-matrix matrix/trio.yml
name: trio

"on":
  push:
    branches: [main]
    tags: ["v[0-9]*", "!v*\\+cu13.bw.*", "!wheels-[0-9]*-*"]
    paths: [matrix/trio.yml, ".github/workflows/trio.yml", examples/trio, "examples/trio/**", "pipeline/**", pyproject.toml]
  pull_request:
    paths: [matrix/trio.yml, ".github/workflows/trio.yml", examples/trio, "examples/trio/**", "pipeline/**", pyproject.toml]
  workflow_dispatch:
    inputs:
      flavors: {type: string, description: "Flavors to release; empty for all of linux-cpu linux-cuda"}
      build: {type: string, description: "Build number; empty for the next free one"}
      dry-run: {type: boolean, description: "Build and check, but publish nothing"}
      prerelease: {type: boolean, description: "Publish as a prerelease"}
      accept-loss: {type: boolean, description: "Publish even if a GPU or a feature is lost"}
      missing: {type: boolean, description: "Add the wheels that a published release lacks"}
      tag: {type: string, description: "With missing: the release to add to; empty for the newest"}
      index-only: {type: boolean, description: "Only deploy the index again"}

permissions: {}

concurrency:
  group: trio/${{ (github.event_name == 'workflow_dispatch' || github.ref_type == 'tag') && 'release' || github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults: {run: {shell: bash}}

env:
  PIPELINE_TOOL: "."
  PIPELINE_TOOL_BACKEND: |
    flit-core==4.2.0 --hash=sha256:2bee22dc8ba89c2e35b4e1ad575e596aac945c85672dd8f3cad21b629036e044 --hash=sha256:84e4e4d8fdd45ba2613800a3ebc6834de26d47ec9746efc3719f94181137b460

jobs:
  plan:
    if: ${{ github.event_name == 'workflow_dispatch' || vars.BUILD_EXAMPLES == 'true' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
      actions: read # the environment's rules
      pages: read # whether Pages is enabled
    env:
      FLAVORS: ${{ inputs.flavors || 'linux-cpu linux-cuda' }}
      PRERELEASE: ${{ inputs.prerelease || '' }}
      MISSING: ${{ inputs.missing || '' }}
      PUBLISH: ${{ (github.event_name == 'workflow_dispatch' || github.ref_type == 'tag') && !inputs.index-only || '' }}
      SKIP_PYPI: ${{ !((github.event_name == 'workflow_dispatch' || github.ref_type == 'tag') && !inputs.index-only) || '' }}
    outputs:
      date: ${{ steps.plan.outputs.date }}
      build: ${{ steps.plan.outputs.build }}
      jobs: ${{ steps.plan.outputs.jobs }}
      matrices: ${{ steps.plan.outputs.matrices }}
      pins: ${{ steps.plan.outputs.pins }}
      commit: ${{ github.sha }}
      prerelease: ${{ env.PRERELEASE }}
      missing: ${{ env.MISSING }}
      published_tag: ${{ steps.plan.outputs.published == 'true' && steps.plan.outputs.tag || '' }}
      flavors: ${{ steps.plan.outputs.published != 'true' && steps.plan.outputs.jobs != '' && !inputs.index-only && steps.plan.outputs.flavors || '' }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          submodules: recursive
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          version: "0.13.15"
          enable-cache: false
      - name: Install pipeline
        run: |
          export VIRTUAL_ENV="$RUNNER_TEMP/tool/venv" UV_NO_CONFIG=1
          uv venv --no-project --python 3.12 "$VIRTUAL_ENV"
          uv pip install --require-hashes -r - <<< "$PIPELINE_TOOL_BACKEND"
          uv pip install --no-deps --no-build-isolation "$PIPELINE_TOOL"
          uv pip install --require-hashes -r "$VIRTUAL_ENV"/lib/*/*/pipeline/workflow/locks/dependencies.txt
          ln -s venv/bin/pipeline "$RUNNER_TEMP/tool/"
          echo "$RUNNER_TEMP/tool" >> "$GITHUB_PATH"
      - name: Check that this workflow matches its recipe
        run: pipeline gen-matrix matrix/trio.yml --check
      - name: Fix the date, build number and commit
        id: plan
        env:
          GH_TOKEN: ${{ github.token }}
          BUILD: ${{ inputs.build }}
          TAG: ${{ inputs.tag }}
        run: |
          read -ra flavors <<< "${FLAVORS//,/ }"
          pipeline plan matrix/trio.yml ${PUBLISH:+--to=github} --github-output "${flavors[@]/#/--flavor=}" \
            ${PRERELEASE:+--prerelease} ${BUILD:+"--build=$BUILD"} \
            ${MISSING:+--missing} ${TAG:+"--tag=$TAG"} ${SKIP_PYPI:+--skip-pypi}
      - name: Check that the repository lets this run publish
        if: ${{ (github.event_name == 'workflow_dispatch' || github.ref_type == 'tag') && steps.plan.outputs.published != 'true' && steps.plan.outputs.jobs != '' && !inputs.index-only }}
        continue-on-error: ${{ inputs.dry-run || false }}
        env:
          GH_TOKEN: ${{ github.token }}
          PIPELINE_PINS: ${{ steps.plan.outputs.pins }}
        run: pipeline doctor matrix/trio.yml --to github
      - name: Get the published wheels that this addition needs
        if: ${{ steps.plan.outputs.tag && steps.plan.outputs.published != 'true' && steps.plan.outputs.jobs != '' && !inputs.index-only }}
        env:
          GH_TOKEN: ${{ github.token }}
          TAG: ${{ steps.plan.outputs.tag }}
          JOBS: ${{ steps.plan.outputs.jobs }}
          PIPELINE_PINS: ${{ steps.plan.outputs.pins }}
        run: |
          read -ra jobs <<< "$JOBS"
          pipeline download matrix/trio.yml --from github --tag "$TAG" \
            "${jobs[@]/#/--job=}" --out "$RUNNER_TEMP/dist"
      - if: ${{ steps.plan.outputs.tag && steps.plan.outputs.published != 'true' && steps.plan.outputs.jobs != '' && !inputs.index-only }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: published-wheels
          path: ${{ runner.temp }}/dist
          if-no-files-found: ignore
          compression-level: 0
          overwrite: true
          retention-days: 30

  meta-linux-cpu:
    name: ${{ matrix.id }}
    needs: plan
    if: ${{ contains(needs.plan.outputs.flavors, 'linux-cpu') && contains(needs.plan.outputs.matrices, '"meta-linux-cpu":') }}
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.matrices)['meta-linux-cpu'] }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 360
    permissions: {contents: read}
    env:
      JOB_ID: ${{ matrix.id }}
      PIPELINE_PINS: ${{ needs.plan.outputs.pins }}
      PIPELINE_CACHE_DIR: ~/.cache/cuda-wheel-pipeline
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ needs.plan.outputs.commit }}
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          version: "0.13.15"
          enable-cache: false
      - name: Install pipeline
        run: |
          export VIRTUAL_ENV="$RUNNER_TEMP/tool/venv" UV_NO_CONFIG=1
          uv venv --no-project --python 3.12 "$VIRTUAL_ENV"
          uv pip install --require-hashes -r - <<< "$PIPELINE_TOOL_BACKEND"
          uv pip install --no-deps --no-build-isolation "$PIPELINE_TOOL"
          uv pip install --require-hashes -r "$VIRTUAL_ENV"/lib/*/*/pipeline/workflow/locks/dependencies.txt
          ln -s venv/bin/pipeline "$RUNNER_TEMP/tool/"
          echo "$RUNNER_TEMP/tool" >> "$GITHUB_PATH"
      - name: Check the machine
        run: pipeline doctor matrix/trio.yml --job "$JOB_ID"
      - id: compile-cache
        uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ~/.cache/cuda-wheel-pipeline/compile
          key: compile/trio/${{ matrix.id }}/${{ github.run_id }}.${{ github.run_attempt }}
          restore-keys: compile/trio/${{ matrix.id }}/
      - name: Build, gate and test for Python ${{ join(matrix.python, ', ') }}
        timeout-minutes: 340
        env:
          RELEASE_DATE: ${{ needs.plan.outputs.date }}
          RELEASE_BUILD: ${{ needs.plan.outputs.build }}
        run: |
          exec pipeline build matrix/trio.yml --job "$JOB_ID" \
            --date "$RELEASE_DATE" --build "$RELEASE_BUILD" --out "$RUNNER_TEMP/dist"
      - if: ${{ always() && github.event_name != 'pull_request' && steps.compile-cache.outcome == 'success' }}
        uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ~/.cache/cuda-wheel-pipeline/compile
          key: ${{ steps.compile-cache.outputs.cache-primary-key }}
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: wheels-${{ matrix.id }}
          path: ${{ runner.temp }}/dist
          if-no-files-found: error
          compression-level: 0
          overwrite: true
          retention-days: 30

  core-linux-cuda:
    name: ${{ matrix.id }}
    needs: plan
    if: ${{ contains(needs.plan.outputs.flavors, 'linux-cuda') && contains(needs.plan.outputs.matrices, '"core-linux-cuda":') }}
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.matrices)['core-linux-cuda'] }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 360
    permissions: {contents: read}
    env:
      JOB_ID: ${{ matrix.id }}
      PIPELINE_PINS: ${{ needs.plan.outputs.pins }}
      PIPELINE_CACHE_DIR: ~/.cache/cuda-wheel-pipeline
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ needs.plan.outputs.commit }}
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          version: "0.13.15"
          enable-cache: false
      - name: Install pipeline
        run: |
          export VIRTUAL_ENV="$RUNNER_TEMP/tool/venv" UV_NO_CONFIG=1
          uv venv --no-project --python 3.12 "$VIRTUAL_ENV"
          uv pip install --require-hashes -r - <<< "$PIPELINE_TOOL_BACKEND"
          uv pip install --no-deps --no-build-isolation "$PIPELINE_TOOL"
          uv pip install --require-hashes -r "$VIRTUAL_ENV"/lib/*/*/pipeline/workflow/locks/dependencies.txt
          ln -s venv/bin/pipeline "$RUNNER_TEMP/tool/"
          echo "$RUNNER_TEMP/tool" >> "$GITHUB_PATH"
      - name: Check the machine
        run: pipeline doctor matrix/trio.yml --job "$JOB_ID"
      - id: compile-cache
        uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ~/.cache/cuda-wheel-pipeline/compile
          key: compile/trio/${{ matrix.id }}/${{ github.run_id }}.${{ github.run_attempt }}
          restore-keys: compile/trio/${{ matrix.id }}/
      - name: Build, gate and test for Python ${{ join(matrix.python, ', ') }}
        timeout-minutes: 340
        env:
          RELEASE_DATE: ${{ needs.plan.outputs.date }}
          RELEASE_BUILD: ${{ needs.plan.outputs.build }}
        run: |
          exec pipeline build matrix/trio.yml --job "$JOB_ID" \
            --date "$RELEASE_DATE" --build "$RELEASE_BUILD" --out "$RUNNER_TEMP/dist"
      - if: ${{ always() && github.event_name != 'pull_request' && steps.compile-cache.outcome == 'success' }}
        uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ~/.cache/cuda-wheel-pipeline/compile
          key: ${{ steps.compile-cache.outputs.cache-primary-key }}
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: wheels-${{ matrix.id }}
          path: ${{ runner.temp }}/dist
          if-no-files-found: error
          compression-level: 0
          overwrite: true
          retention-days: 30

  torch-linux-cuda:
    name: ${{ matrix.id }}
    needs: [plan, meta-linux-cpu, core-linux-cuda]
    if: ${{ !cancelled() && needs.plan.result == 'success' && contains(needs.plan.outputs.flavors, 'linux-cuda') && contains(needs.plan.outputs.matrices, '"torch-linux-cuda":') }}
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.matrices)['torch-linux-cuda'] }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 360
    permissions: {contents: read}
    env:
      JOB_ID: ${{ matrix.id }}
      PIPELINE_PINS: ${{ needs.plan.outputs.pins }}
      PIPELINE_CACHE_DIR: ~/.cache/cuda-wheel-pipeline
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ needs.plan.outputs.commit }}
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          version: "0.13.15"
          enable-cache: false
      - name: Install pipeline
        run: |
          export VIRTUAL_ENV="$RUNNER_TEMP/tool/venv" UV_NO_CONFIG=1
          uv venv --no-project --python 3.12 "$VIRTUAL_ENV"
          uv pip install --require-hashes -r - <<< "$PIPELINE_TOOL_BACKEND"
          uv pip install --no-deps --no-build-isolation "$PIPELINE_TOOL"
          uv pip install --require-hashes -r "$VIRTUAL_ENV"/lib/*/*/pipeline/workflow/locks/dependencies.txt
          ln -s venv/bin/pipeline "$RUNNER_TEMP/tool/"
          echo "$RUNNER_TEMP/tool" >> "$GITHUB_PATH"
      - name: Check the machine
        run: pipeline doctor matrix/trio.yml --job "$JOB_ID"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: wheels-*-meta
          merge-multiple: true
          path: ${{ runner.temp }}/dist
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: wheels-*-core
          merge-multiple: true
          path: ${{ runner.temp }}/dist
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: published-wheels
          merge-multiple: true
          path: ${{ runner.temp }}/dist
      - id: compile-cache
        uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ~/.cache/cuda-wheel-pipeline/compile
          key: compile/trio/${{ matrix.id }}/${{ github.run_id }}.${{ github.run_attempt }}
          restore-keys: compile/trio/${{ matrix.id }}/
      - name: Build, gate and test for Python ${{ join(matrix.python, ', ') }}
        timeout-minutes: 340
        env:
          RELEASE_DATE: ${{ needs.plan.outputs.date }}
          RELEASE_BUILD: ${{ needs.plan.outputs.build }}
        run: |
          exec pipeline build matrix/trio.yml --job "$JOB_ID" \
            --date "$RELEASE_DATE" --build "$RELEASE_BUILD" --out "$RUNNER_TEMP/dist"
      - if: ${{ always() && github.event_name != 'pull_request' && steps.compile-cache.outcome == 'success' }}
        uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ~/.cache/cuda-wheel-pipeline/compile
          key: ${{ steps.compile-cache.outputs.cache-primary-key }}
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: wheels-${{ matrix.id }}
          path: ${{ runner.temp }}/dist/*/${{ matrix.id }}/*
          if-no-files-found: error
          compression-level: 0
          overwrite: true
          retention-days: 30

  gpu-test:
    name: ${{ matrix.id }} on a GPU
    needs: [plan, torch-linux-cuda]
    if: ${{ !cancelled() && needs.plan.result == 'success' && github.event_name != 'pull_request' && contains(needs.plan.outputs.flavors, 'linux-cuda') && contains(needs.plan.outputs.matrices, '"gpu-test":') }}
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.matrices)['gpu-test'] }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 360
    permissions: {contents: read}
    env:
      JOB_ID: ${{ matrix.id }}
      PIPELINE_PINS: ${{ needs.plan.outputs.pins }}
    steps:
      - name: Start with an empty workspace
        run: |
          mv "$GITHUB_WORKSPACE" "$(mktemp -d "$GITHUB_WORKSPACE.old.XXXXXX")"
          mkdir "$GITHUB_WORKSPACE"
          rm -rf "$GITHUB_WORKSPACE".old.* || echo "::warning::Old files need root to delete."
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ needs.plan.outputs.commit }}
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          version: "0.13.15"
          enable-cache: false
      - name: Install pipeline
        run: |
          export VIRTUAL_ENV="$RUNNER_TEMP/tool/venv" UV_NO_CONFIG=1
          uv venv --no-project --python 3.12 "$VIRTUAL_ENV"
          uv pip install --require-hashes -r - <<< "$PIPELINE_TOOL_BACKEND"
          uv pip install --no-deps --no-build-isolation "$PIPELINE_TOOL"
          uv pip install --require-hashes -r "$VIRTUAL_ENV"/lib/*/*/pipeline/workflow/locks/dependencies.txt
          ln -s venv/bin/pipeline "$RUNNER_TEMP/tool/"
          echo "$RUNNER_TEMP/tool" >> "$GITHUB_PATH"
      - name: Check the machine
        run: pipeline doctor matrix/trio.yml --job "$JOB_ID" --gpu-test
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: wheels-${{ matrix.id }}
          path: ${{ runner.temp }}/dist
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: wheels-*-meta
          merge-multiple: true
          path: ${{ runner.temp }}/dist
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: wheels-*-core
          merge-multiple: true
          path: ${{ runner.temp }}/dist
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: published-wheels
          merge-multiple: true
          path: ${{ runner.temp }}/dist
      - name: Test the wheels on the GPU
        run: exec pipeline test matrix/trio.yml --job "$JOB_ID" --gpu --out "$RUNNER_TEMP/dist"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: tests-${{ matrix.id }}
          path: ${{ runner.temp }}/dist/*/${{ matrix.id }}/*.json
          if-no-files-found: error
          compression-level: 0
          overwrite: true
          retention-days: 30
      - name: Leave an empty workspace
        if: ${{ always() }}
        run: |
          mv "$GITHUB_WORKSPACE" "$(mktemp -d "$GITHUB_WORKSPACE.old.XXXXXX")"
          mkdir "$GITHUB_WORKSPACE"
          rm -rf "$GITHUB_WORKSPACE".old.* || echo "::warning::Old files need root to delete."

  hold-commit:
    needs: plan
    if: ${{ (github.event_name == 'workflow_dispatch' || github.ref_type == 'tag') && needs.plan.outputs.flavors != '' && !inputs.dry-run }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write # one temporary branch
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ needs.plan.outputs.commit }}
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          version: "0.13.15"
          enable-cache: false
      - name: Install pipeline
        run: |
          export VIRTUAL_ENV="$RUNNER_TEMP/tool/venv" UV_NO_CONFIG=1
          uv venv --no-project --python 3.12 "$VIRTUAL_ENV"
          uv pip install --require-hashes -r - <<< "$PIPELINE_TOOL_BACKEND"
          uv pip install --no-deps --no-build-isolation "$PIPELINE_TOOL"
          uv pip install --require-hashes -r "$VIRTUAL_ENV"/lib/*/*/pipeline/workflow/locks/dependencies.txt
          ln -s venv/bin/pipeline "$RUNNER_TEMP/tool/"
          echo "$RUNNER_TEMP/tool" >> "$GITHUB_PATH"
      - name: Keep a branch at this commit, so that it can be tagged later
        env:
          GH_TOKEN: ${{ github.token }}
        run: pipeline hold matrix/trio.yml

  publish:
    needs: [plan, meta-linux-cpu, core-linux-cuda, torch-linux-cuda, gpu-test, hold-commit]
    if: ${{ !cancelled() && needs.plan.result == 'success' && !contains(needs.*.result, 'failure') && !contains(needs.*.result, 'cancelled') && (github.event_name == 'workflow_dispatch' || github.ref_type == 'tag') && needs.plan.outputs.flavors != '' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    environment: release
    permissions:
      contents: write # the release and its tag
      id-token: write # proves which workflow this is
      attestations: write # the attestation
    env:
      FLAVORS: ${{ needs.plan.outputs.flavors }}
      PRERELEASE: ${{ needs.plan.outputs.prerelease }}
      ACCEPT_LOSS: ${{ inputs.accept-loss || '' }}
      DRY_RUN: ${{ inputs.dry-run || '' }}
      PIPELINE_PINS: ${{ needs.plan.outputs.pins }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ needs.plan.outputs.commit }}
          fetch-depth: 0
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          version: "0.13.15"
          enable-cache: false
      - name: Install pipeline
        run: |
          export VIRTUAL_ENV="$RUNNER_TEMP/tool/venv" UV_NO_CONFIG=1
          uv venv --no-project --python 3.12 "$VIRTUAL_ENV"
          uv pip install --require-hashes -r - <<< "$PIPELINE_TOOL_BACKEND"
          uv pip install --no-deps --no-build-isolation "$PIPELINE_TOOL"
          uv pip install --require-hashes -r "$VIRTUAL_ENV"/lib/*/*/pipeline/workflow/locks/dependencies.txt
          ln -s venv/bin/pipeline "$RUNNER_TEMP/tool/"
          echo "$RUNNER_TEMP/tool" >> "$GITHUB_PATH"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: wheels-*
          merge-multiple: true
          path: ${{ runner.temp }}/dist
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: tests-*
          merge-multiple: true
          path: ${{ runner.temp }}/dist
      - name: Check the release, and write its documents
        if: ${{ !inputs.dry-run }}
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          read -ra flavors <<< "${FLAVORS//,/ }"
          pipeline release matrix/trio.yml --to github --skip-build --out "$RUNNER_TEMP/dist" -y \
            "${flavors[@]/#/--flavor=}" ${PRERELEASE:+--prerelease} ${ACCEPT_LOSS:+--accept-loss} \
            --stage "$RUNNER_TEMP/stage"
      - id: attest
        if: ${{ !inputs.dry-run }}
        uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        with:
          subject-checksums: ${{ runner.temp }}/stage/SHA256SUMS
      - name: Publish the release
        id: release
        env:
          GH_TOKEN: ${{ github.token }}
          BUNDLE: ${{ steps.attest.outputs.bundle-path }}
        run: |
          read -ra flavors <<< "${FLAVORS//,/ }"
          pipeline release matrix/trio.yml --to github --skip-build --out "$RUNNER_TEMP/dist" -y \
            "${flavors[@]/#/--flavor=}" ${PRERELEASE:+--prerelease} ${ACCEPT_LOSS:+--accept-loss} \
            ${DRY_RUN:+--dry-run} --attestation "$BUNDLE" --github-output
      - name: Delete the temporary branch
        if: ${{ !inputs.dry-run }}
        env:
          GH_TOKEN: ${{ github.token }}
        run: pipeline hold matrix/trio.yml --delete
      - name: Delete old prereleases
        if: ${{ !inputs.dry-run && env.PRERELEASE }}
        env:
          GH_TOKEN: ${{ github.token }}
        run: pipeline prune matrix/trio.yml --from github -y
      - name: Gather the files that PyPI lacks
        if: ${{ !inputs.dry-run && !needs.plan.outputs.prerelease && !needs.plan.outputs.missing }}
        env:
          GH_TOKEN: ${{ github.token }}
          TAG: ${{ steps.release.outputs.tag }}
        run: pipeline upload matrix/trio.yml --from github --tag "$TAG" --stage pypi-upload
      - if: ${{ hashFiles('pypi-upload/first/*') != '' }}
        uses: pypa/gh-action-pypi-publish@dc37677b2e1c63e2034f94d8a5b11f265b73ba33 # v1.14.2
        with:
          packages-dir: pypi-upload/first
          repository-url: https://test.pypi.org/legacy/
          skip-existing: true
      - if: ${{ hashFiles('pypi-upload/last/*') != '' }}
        uses: pypa/gh-action-pypi-publish@dc37677b2e1c63e2034f94d8a5b11f265b73ba33 # v1.14.2
        with:
          packages-dir: pypi-upload/last
          repository-url: https://test.pypi.org/legacy/
          skip-existing: true

  finish-pypi:
    needs: plan
    if: ${{ needs.plan.outputs.published_tag && (github.event_name == 'workflow_dispatch' || github.ref_type == 'tag') && !inputs.dry-run && !needs.plan.outputs.prerelease && !needs.plan.outputs.missing && !inputs.index-only }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    environment: release
    permissions:
      contents: read
      id-token: write # proves which workflow this is
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ needs.plan.outputs.commit }}
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          version: "0.13.15"
          enable-cache: false
      - name: Install pipeline
        run: |
          export VIRTUAL_ENV="$RUNNER_TEMP/tool/venv" UV_NO_CONFIG=1
          uv venv --no-project --python 3.12 "$VIRTUAL_ENV"
          uv pip install --require-hashes -r - <<< "$PIPELINE_TOOL_BACKEND"
          uv pip install --no-deps --no-build-isolation "$PIPELINE_TOOL"
          uv pip install --require-hashes -r "$VIRTUAL_ENV"/lib/*/*/pipeline/workflow/locks/dependencies.txt
          ln -s venv/bin/pipeline "$RUNNER_TEMP/tool/"
          echo "$RUNNER_TEMP/tool" >> "$GITHUB_PATH"
      - name: Gather the files that PyPI lacks
        if: ${{ !inputs.dry-run && !needs.plan.outputs.prerelease && !needs.plan.outputs.missing }}
        env:
          GH_TOKEN: ${{ github.token }}
          TAG: ${{ needs.plan.outputs.published_tag }}
        run: pipeline upload matrix/trio.yml --from github --tag "$TAG" --stage pypi-upload
      - if: ${{ hashFiles('pypi-upload/first/*') != '' }}
        uses: pypa/gh-action-pypi-publish@dc37677b2e1c63e2034f94d8a5b11f265b73ba33 # v1.14.2
        with:
          packages-dir: pypi-upload/first
          repository-url: https://test.pypi.org/legacy/
          skip-existing: true
      - if: ${{ hashFiles('pypi-upload/last/*') != '' }}
        uses: pypa/gh-action-pypi-publish@dc37677b2e1c63e2034f94d8a5b11f265b73ba33 # v1.14.2
        with:
          packages-dir: pypi-upload/last
          repository-url: https://test.pypi.org/legacy/
          skip-existing: true

  deploy-index:
    needs: [plan, publish]
    if: ${{ !cancelled() && needs.plan.result == 'success' && (needs.publish.result == 'success' || inputs.index-only) && !inputs.dry-run }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    environment: pip-index
    concurrency:
      group: pipeline-index
      cancel-in-progress: false
    permissions:
      contents: read
      id-token: write # proves which workflow this is
      pages: write # the index
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ needs.plan.outputs.commit }}
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          version: "0.13.15"
          enable-cache: false
      - name: Install pipeline
        run: |
          export VIRTUAL_ENV="$RUNNER_TEMP/tool/venv" UV_NO_CONFIG=1
          uv venv --no-project --python 3.12 "$VIRTUAL_ENV"
          uv pip install --require-hashes -r - <<< "$PIPELINE_TOOL_BACKEND"
          uv pip install --no-deps --no-build-isolation "$PIPELINE_TOOL"
          uv pip install --require-hashes -r "$VIRTUAL_ENV"/lib/*/*/pipeline/workflow/locks/dependencies.txt
          ln -s venv/bin/pipeline "$RUNNER_TEMP/tool/"
          echo "$RUNNER_TEMP/tool" >> "$GITHUB_PATH"
      - name: Write the index
        env:
          GH_TOKEN: ${{ github.token }}
        run: pipeline index matrix/trio.yml --from github --out "$RUNNER_TEMP/site"
      - uses: actions/upload-pages-artifact@fc324d3547104276b827a68afc52ff2a11cc49c9 # v5.0.0
        with:
          name: site-${{ github.run_attempt }}
          path: ${{ runner.temp }}/site
      - id: pages
        uses: actions/deploy-pages@cd2ce8fcbc39b97be8ca5fce6e763baed58fa128 # v5.0.0
        with:
          artifact_name: site-${{ github.run_attempt }}
      - name: Check the live index
        env:
          GH_TOKEN: ${{ github.token }}
          SITE_URL: ${{ steps.pages.outputs.page_url }}
        run: pipeline index matrix/trio.yml --from github --check "$SITE_URL"
