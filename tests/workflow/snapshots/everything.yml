# Generated; do not edit. Change the recipe, then run: pipeline gen-matrix matrix/everything.yml
name: version-2

"on":
  push:
    branches: [main, "release/**"]
    tags: ["v[0-9]*", "!v*\\+[0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9]*", "!wheels-[0-9]*-*"]
    paths: [matrix/everything.yml, ".github/workflows/version-2.yml", src/kernels, "src/kernels/**", tools/wheels, "tools/wheels/pipeline/**", tools/wheels/pyproject.toml, make-room.sh, "scripts/**", "cmake/**", "!src/kernels/docs/**"]
  pull_request:
    paths: [matrix/everything.yml, ".github/workflows/version-2.yml", src/kernels, "src/kernels/**", tools/wheels, "tools/wheels/pipeline/**", tools/wheels/pyproject.toml, make-room.sh, "scripts/**", "cmake/**", "!src/kernels/docs/**"]
  schedule:
    - cron: "17 3 * * *"
    - cron: "17 5 * * *"
  workflow_dispatch:
    inputs:
      flavors: {type: string, description: "Flavors to release; empty for all of linux-cuda linux-cpu macos"}
      build: {type: string, description: "Build number; empty for the next free one"}
      dry-run: {type: boolean, description: "Build and check, but publish nothing"}
      prerelease: {type: boolean, description: "Publish as a prerelease"}
      accept-loss: {type: boolean, description: "Publish even if a GPU or a feature is lost"}
      missing: {type: boolean, description: "Add the wheels that a published release lacks"}
      tag: {type: string, description: "With missing: the release to add to; empty for the newest"}
      index-only: {type: boolean, description: "Only deploy the index again"}

permissions: {}

concurrency:
  group: version-2/${{ github.event.schedule == '17 5 * * *' && 'back-fill' || (github.event_name != 'pull_request') && 'release' || github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults: {run: {shell: bash}}

env:
  PIPELINE_TOOL: ./tools/wheels
  PIPELINE_TOOL_BACKEND: |
    flit-core==4.2.0 --hash=sha256:2bee22dc8ba89c2e35b4e1ad575e596aac945c85672dd8f3cad21b629036e044 --hash=sha256:84e4e4d8fdd45ba2613800a3ebc6834de26d47ec9746efc3719f94181137b460

jobs:
  plan:
    if: ${{ github.event_name == 'workflow_dispatch' || vars.BUILD_WHEELS == 'true' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
      actions: read # the environment's rules
      pages: read # whether Pages is enabled
    env:
      FLAVORS: ${{ inputs.flavors || 'linux-cuda linux-cpu macos' }}
      PRERELEASE: ${{ inputs.prerelease || github.event.schedule == '17 3 * * *' || (github.event_name == 'push' && github.ref_type == 'branch') || '' }}
      MISSING: ${{ inputs.missing || github.event.schedule == '17 5 * * *' || '' }}
      SKIP_FAILED: ${{ github.event.schedule == '17 5 * * *' || '' }}
      SKIP_PYPI: ${{ !((github.event_name != 'pull_request') && !inputs.index-only) || '' }}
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
      keep_going: ${{ env.MISSING }}
      flavors: ${{ steps.plan.outputs.published != 'true' && steps.plan.outputs.jobs != '' && !inputs.index-only && (github.event_name != 'schedule' || env.MISSING || steps.plan.outputs.changed == 'true') && steps.plan.outputs.flavors || '' }}
    steps:
      - uses: actions/checkout@1111111111111111111111111111111111111111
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
        run: pipeline gen-matrix matrix/everything.yml --check
      - name: Fix the date, build number and commit
        id: plan
        env:
          GH_TOKEN: ${{ github.token }}
          BUILD: ${{ inputs.build }}
          TAG: ${{ inputs.tag }}
        run: |
          read -ra flavors <<< "${FLAVORS//,/ }"
          pipeline plan matrix/everything.yml --to github --github-output "${flavors[@]/#/--flavor=}" \
            ${PRERELEASE:+--prerelease} ${BUILD:+"--build=$BUILD"} \
            ${MISSING:+--missing} ${TAG:+"--tag=$TAG"} ${SKIP_FAILED:+--skip-failed} ${SKIP_PYPI:+--skip-pypi}
      - name: Check that the repository lets this run publish
        if: ${{ (github.event_name != 'pull_request') && steps.plan.outputs.published != 'true' && steps.plan.outputs.jobs != '' && !inputs.index-only && (github.event_name != 'schedule' || env.MISSING || steps.plan.outputs.changed == 'true') }}
        continue-on-error: ${{ inputs.dry-run || false }}
        env:
          GH_TOKEN: ${{ github.token }}
          PIPELINE_PINS: ${{ steps.plan.outputs.pins }}
        run: pipeline doctor matrix/everything.yml --to github

  linux-cuda:
    name: ${{ matrix.id }}
    needs: plan
    if: ${{ contains(needs.plan.outputs.flavors, 'linux-cuda') && contains(needs.plan.outputs.matrices, '"linux-cuda":') }}
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.matrices)['linux-cuda'] }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 360
    permissions: {contents: read}
    env:
      SCCACHE_WEBDAV_ENDPOINT: https://cache.example.org
      VERBOSE: "on"
      LEVEL: "1.10"
      JOB_ID: ${{ matrix.id }}
      PIPELINE_PINS: ${{ needs.plan.outputs.pins }}
      PIPELINE_KEEP_GOING: ${{ needs.plan.outputs.keep_going }}
      PIPELINE_CACHE_DIR: ~/.cache/cuda-wheel-pipeline
    steps:
      - uses: actions/checkout@1111111111111111111111111111111111111111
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
      - name: Make room
        if: runner.environment == 'github-hosted'
        env:
          TARGET: ${{ matrix.id }}
        shell: sh
        working-directory: scripts
        continue-on-error: true
        timeout-minutes: 5
        run: |
          df -h
          ./make-room.sh "$TARGET"
      - name: Check the machine
        run: pipeline doctor matrix/everything.yml --job "$JOB_ID" --engine docker
      - id: compile-cache
        uses: mirror/cache/restore@2222222222222222222222222222222222222222
        with:
          path: ~/.cache/cuda-wheel-pipeline/compile
          key: compile/version-2/${{ matrix.id }}/${{ github.run_id }}.${{ github.run_attempt }}
          restore-keys: compile/version-2/${{ matrix.id }}/
      - name: Build, gate and test for Python ${{ join(matrix.python, ', ') }}
        timeout-minutes: 340
        env:
          RELEASE_DATE: ${{ needs.plan.outputs.date }}
          RELEASE_BUILD: ${{ needs.plan.outputs.build }}
          SCCACHE_WEBDAV_TOKEN: ${{ github.event_name != 'pull_request' && secrets.SCCACHE_WEBDAV_TOKEN || '' }}
        run: |
          exec pipeline build matrix/everything.yml --job "$JOB_ID" --engine docker \
            --date "$RELEASE_DATE" --build "$RELEASE_BUILD" --out "$RUNNER_TEMP/dist" ${PIPELINE_KEEP_GOING:+--keep-going}
      - if: ${{ always() && github.event_name != 'pull_request' && steps.compile-cache.outcome == 'success' }}
        uses: mirror/cache/save@2222222222222222222222222222222222222222
        with:
          path: ~/.cache/cuda-wheel-pipeline/compile
          key: ${{ steps.compile-cache.outputs.cache-primary-key }}
      - if: ${{ success() || (failure() && env.PIPELINE_KEEP_GOING) }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: wheels-${{ matrix.id }}
          path: ${{ runner.temp }}/dist
          if-no-files-found: error
          compression-level: 0
          overwrite: true
          retention-days: 30
      - id: report
        uses: example/report-size@0123456789abcdef0123456789abcdef01234567
        with:
          folder: ${{ runner.temp }}/dist
          strict: true
          depth: 3
          python: "3.10"

  linux-cuda-shards:
    name: ${{ matrix.id }} shard ${{ matrix.shard }}
    needs: plan
    if: ${{ contains(needs.plan.outputs.flavors, 'linux-cuda') && contains(needs.plan.outputs.matrices, '"linux-cuda-shards":') }}
    continue-on-error: true
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.matrices)['linux-cuda-shards'] }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 360
    permissions: {contents: read}
    env:
      SCCACHE_WEBDAV_ENDPOINT: https://cache.example.org
      VERBOSE: "on"
      LEVEL: "1.10"
      JOB_ID: ${{ matrix.id }}
      PIPELINE_PINS: ${{ needs.plan.outputs.pins }}
      PIPELINE_KEEP_GOING: ${{ needs.plan.outputs.keep_going }}
      PIPELINE_CACHE_DIR: ~/.cache/cuda-wheel-pipeline
    steps:
      - uses: actions/checkout@1111111111111111111111111111111111111111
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
      - name: Make room
        if: runner.environment == 'github-hosted'
        env:
          TARGET: ${{ matrix.id }}
        shell: sh
        working-directory: scripts
        continue-on-error: true
        timeout-minutes: 5
        run: |
          df -h
          ./make-room.sh "$TARGET"
      - name: Check the machine
        run: pipeline doctor matrix/everything.yml --job "$JOB_ID" --engine docker
      - id: compile-cache
        uses: mirror/cache/restore@2222222222222222222222222222222222222222
        with:
          path: ~/.cache/cuda-wheel-pipeline/compile
          key: compile/version-2/${{ matrix.id }}/${{ github.run_id }}.${{ github.run_attempt }}
          restore-keys: compile/version-2/${{ matrix.id }}/
      - name: Compile a share of the kernels
        timeout-minutes: 340
        env:
          RELEASE_DATE: ${{ needs.plan.outputs.date }}
          RELEASE_BUILD: ${{ needs.plan.outputs.build }}
          JOB_SHARD: ${{ matrix.shard }}/${{ matrix.of }}
          SCCACHE_WEBDAV_TOKEN: ${{ github.event_name != 'pull_request' && secrets.SCCACHE_WEBDAV_TOKEN || '' }}
        run: |
          exec pipeline build matrix/everything.yml --job "$JOB_ID" --engine docker \
            --date "$RELEASE_DATE" --build "$RELEASE_BUILD" --out "$RUNNER_TEMP/dist" --shard "$JOB_SHARD"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: shard-${{ matrix.shard }}-of-${{ matrix.id }}
          path: ${{ runner.temp }}/dist/shards
          if-no-files-found: error
          compression-level: 0
          overwrite: true
          retention-days: 3

  linux-cuda-link:
    name: ${{ matrix.id }}
    needs: [plan, linux-cuda-shards]
    if: ${{ !cancelled() && needs.plan.result == 'success' && contains(needs.plan.outputs.flavors, 'linux-cuda') && contains(needs.plan.outputs.matrices, '"linux-cuda-link":') }}
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.matrices)['linux-cuda-link'] }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 360
    permissions: {contents: read}
    env:
      SCCACHE_WEBDAV_ENDPOINT: https://cache.example.org
      VERBOSE: "on"
      LEVEL: "1.10"
      JOB_ID: ${{ matrix.id }}
      PIPELINE_PINS: ${{ needs.plan.outputs.pins }}
      PIPELINE_KEEP_GOING: ${{ needs.plan.outputs.keep_going }}
      PIPELINE_CACHE_DIR: ~/.cache/cuda-wheel-pipeline
    steps:
      - uses: actions/checkout@1111111111111111111111111111111111111111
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
      - name: Make room
        if: runner.environment == 'github-hosted'
        env:
          TARGET: ${{ matrix.id }}
        shell: sh
        working-directory: scripts
        continue-on-error: true
        timeout-minutes: 5
        run: |
          df -h
          ./make-room.sh "$TARGET"
      - name: Check the machine
        run: pipeline doctor matrix/everything.yml --job "$JOB_ID" --engine docker
      - id: compile-cache
        uses: mirror/cache/restore@2222222222222222222222222222222222222222
        with:
          path: ~/.cache/cuda-wheel-pipeline/compile
          key: compile/version-2/${{ matrix.id }}/${{ github.run_id }}.${{ github.run_attempt }}
          restore-keys: compile/version-2/${{ matrix.id }}/
      - continue-on-error: true
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: shard-*-of-${{ matrix.id }}
          path: ${{ runner.temp }}/shards
      - name: Build, gate and test for Python ${{ join(matrix.python, ', ') }}
        timeout-minutes: 340
        env:
          RELEASE_DATE: ${{ needs.plan.outputs.date }}
          RELEASE_BUILD: ${{ needs.plan.outputs.build }}
          SCCACHE_WEBDAV_TOKEN: ${{ github.event_name != 'pull_request' && secrets.SCCACHE_WEBDAV_TOKEN || '' }}
        run: |
          exec pipeline build matrix/everything.yml --job "$JOB_ID" --engine docker \
            --date "$RELEASE_DATE" --build "$RELEASE_BUILD" --out "$RUNNER_TEMP/dist" --from-shards "$RUNNER_TEMP/shards" ${PIPELINE_KEEP_GOING:+--keep-going}
      - if: ${{ always() && github.event_name != 'pull_request' && steps.compile-cache.outcome == 'success' }}
        uses: mirror/cache/save@2222222222222222222222222222222222222222
        with:
          path: ~/.cache/cuda-wheel-pipeline/compile
          key: ${{ steps.compile-cache.outputs.cache-primary-key }}
      - if: ${{ success() || (failure() && env.PIPELINE_KEEP_GOING) }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: wheels-${{ matrix.id }}
          path: ${{ runner.temp }}/dist
          if-no-files-found: error
          compression-level: 0
          overwrite: true
          retention-days: 30
      - id: report
        uses: example/report-size@0123456789abcdef0123456789abcdef01234567
        with:
          folder: ${{ runner.temp }}/dist
          strict: true
          depth: 3
          python: "3.10"

  linux-cuda-self-hosted-shards:
    name: ${{ matrix.id }} shard ${{ matrix.shard }}
    needs: plan
    if: ${{ github.event_name != 'pull_request' && contains(needs.plan.outputs.flavors, 'linux-cuda') && contains(needs.plan.outputs.matrices, '"linux-cuda-self-hosted-shards":') }}
    continue-on-error: true
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.matrices)['linux-cuda-self-hosted-shards'] }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 600
    permissions: {contents: read}
    env:
      SCCACHE_WEBDAV_ENDPOINT: https://cache.example.org
      VERBOSE: "on"
      LEVEL: "1.10"
      JOB_ID: ${{ matrix.id }}
      PIPELINE_PINS: ${{ needs.plan.outputs.pins }}
      PIPELINE_KEEP_GOING: ${{ needs.plan.outputs.keep_going }}
      PIPELINE_CACHE_DIR: ~/.cache/cuda-wheel-pipeline
    steps:
      - name: Start with an empty workspace
        run: |
          mv "$GITHUB_WORKSPACE" "$(mktemp -d "$GITHUB_WORKSPACE.old.XXXXXX")"
          mkdir "$GITHUB_WORKSPACE"
          rm -rf "$GITHUB_WORKSPACE".old.* || echo "::warning::Old files need root to delete."
      - uses: actions/checkout@1111111111111111111111111111111111111111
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
      - name: Make room
        if: runner.environment == 'github-hosted'
        env:
          TARGET: ${{ matrix.id }}
        shell: sh
        working-directory: scripts
        continue-on-error: true
        timeout-minutes: 5
        run: |
          df -h
          ./make-room.sh "$TARGET"
      - name: Check the machine
        run: pipeline doctor matrix/everything.yml --job "$JOB_ID" --engine docker
      - id: compile-cache
        uses: mirror/cache/restore@2222222222222222222222222222222222222222
        with:
          path: ~/.cache/cuda-wheel-pipeline/compile
          key: compile/version-2/${{ matrix.id }}/${{ github.run_id }}.${{ github.run_attempt }}
          restore-keys: compile/version-2/${{ matrix.id }}/
      - name: Compile a share of the kernels
        env:
          RELEASE_DATE: ${{ needs.plan.outputs.date }}
          RELEASE_BUILD: ${{ needs.plan.outputs.build }}
          JOB_SHARD: ${{ matrix.shard }}/${{ matrix.of }}
          SCCACHE_WEBDAV_TOKEN: ${{ github.event_name != 'pull_request' && secrets.SCCACHE_WEBDAV_TOKEN || '' }}
        run: |
          exec pipeline build matrix/everything.yml --job "$JOB_ID" --engine docker \
            --date "$RELEASE_DATE" --build "$RELEASE_BUILD" --out "$RUNNER_TEMP/dist" --shard "$JOB_SHARD"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: shard-${{ matrix.shard }}-of-${{ matrix.id }}
          path: ${{ runner.temp }}/dist/shards
          if-no-files-found: error
          compression-level: 0
          overwrite: true
          retention-days: 3
      - name: Leave an empty workspace
        if: ${{ always() }}
        run: |
          mv "$GITHUB_WORKSPACE" "$(mktemp -d "$GITHUB_WORKSPACE.old.XXXXXX")"
          mkdir "$GITHUB_WORKSPACE"
          rm -rf "$GITHUB_WORKSPACE".old.* || echo "::warning::Old files need root to delete."

  linux-cuda-self-hosted-link:
    name: ${{ matrix.id }}
    needs: [plan, linux-cuda-self-hosted-shards]
    if: ${{ !cancelled() && needs.plan.result == 'success' && github.event_name != 'pull_request' && contains(needs.plan.outputs.flavors, 'linux-cuda') && contains(needs.plan.outputs.matrices, '"linux-cuda-self-hosted-link":') }}
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.matrices)['linux-cuda-self-hosted-link'] }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 600
    permissions: {contents: read}
    env:
      SCCACHE_WEBDAV_ENDPOINT: https://cache.example.org
      VERBOSE: "on"
      LEVEL: "1.10"
      JOB_ID: ${{ matrix.id }}
      PIPELINE_PINS: ${{ needs.plan.outputs.pins }}
      PIPELINE_KEEP_GOING: ${{ needs.plan.outputs.keep_going }}
      PIPELINE_CACHE_DIR: ~/.cache/cuda-wheel-pipeline
    steps:
      - name: Start with an empty workspace
        run: |
          mv "$GITHUB_WORKSPACE" "$(mktemp -d "$GITHUB_WORKSPACE.old.XXXXXX")"
          mkdir "$GITHUB_WORKSPACE"
          rm -rf "$GITHUB_WORKSPACE".old.* || echo "::warning::Old files need root to delete."
      - uses: actions/checkout@1111111111111111111111111111111111111111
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
      - name: Make room
        if: runner.environment == 'github-hosted'
        env:
          TARGET: ${{ matrix.id }}
        shell: sh
        working-directory: scripts
        continue-on-error: true
        timeout-minutes: 5
        run: |
          df -h
          ./make-room.sh "$TARGET"
      - name: Check the machine
        env:
          GPU: ${{ matrix.gpu }}
        run: pipeline doctor matrix/everything.yml --job "$JOB_ID" --engine docker ${GPU:+--gpu-test}
      - id: compile-cache
        uses: mirror/cache/restore@2222222222222222222222222222222222222222
        with:
          path: ~/.cache/cuda-wheel-pipeline/compile
          key: compile/version-2/${{ matrix.id }}/${{ github.run_id }}.${{ github.run_attempt }}
          restore-keys: compile/version-2/${{ matrix.id }}/
      - continue-on-error: true
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: shard-*-of-${{ matrix.id }}
          path: ${{ runner.temp }}/shards
      - name: Build, gate and test for Python ${{ join(matrix.python, ', ') }}
        env:
          RELEASE_DATE: ${{ needs.plan.outputs.date }}
          RELEASE_BUILD: ${{ needs.plan.outputs.build }}
          SCCACHE_WEBDAV_TOKEN: ${{ github.event_name != 'pull_request' && secrets.SCCACHE_WEBDAV_TOKEN || '' }}
        run: |
          exec pipeline build matrix/everything.yml --job "$JOB_ID" --engine docker \
            --date "$RELEASE_DATE" --build "$RELEASE_BUILD" --out "$RUNNER_TEMP/dist" --from-shards "$RUNNER_TEMP/shards" ${PIPELINE_KEEP_GOING:+--keep-going}
      - if: ${{ always() && github.event_name != 'pull_request' && steps.compile-cache.outcome == 'success' }}
        uses: mirror/cache/save@2222222222222222222222222222222222222222
        with:
          path: ~/.cache/cuda-wheel-pipeline/compile
          key: ${{ steps.compile-cache.outputs.cache-primary-key }}
      - if: ${{ success() || (failure() && env.PIPELINE_KEEP_GOING) }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: wheels-${{ matrix.id }}
          path: ${{ runner.temp }}/dist
          if-no-files-found: error
          compression-level: 0
          overwrite: true
          retention-days: 30
      - id: report
        uses: example/report-size@0123456789abcdef0123456789abcdef01234567
        with:
          folder: ${{ runner.temp }}/dist
          strict: true
          depth: 3
          python: "3.10"
      - name: Leave an empty workspace
        if: ${{ always() }}
        run: |
          mv "$GITHUB_WORKSPACE" "$(mktemp -d "$GITHUB_WORKSPACE.old.XXXXXX")"
          mkdir "$GITHUB_WORKSPACE"
          rm -rf "$GITHUB_WORKSPACE".old.* || echo "::warning::Old files need root to delete."

  linux-cpu-self-hosted:
    name: ${{ matrix.id }}
    needs: plan
    if: ${{ github.event_name != 'pull_request' && contains(needs.plan.outputs.flavors, 'linux-cpu') && contains(needs.plan.outputs.matrices, '"linux-cpu-self-hosted":') }}
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.matrices)['linux-cpu-self-hosted'] }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 600
    permissions: {contents: read}
    env:
      SCCACHE_WEBDAV_ENDPOINT: https://cache.example.org
      VERBOSE: "on"
      LEVEL: "1.10"
      JOB_ID: ${{ matrix.id }}
      PIPELINE_PINS: ${{ needs.plan.outputs.pins }}
      PIPELINE_KEEP_GOING: ${{ needs.plan.outputs.keep_going }}
      PIPELINE_CACHE_DIR: ~/.cache/cuda-wheel-pipeline
    steps:
      - name: Start with an empty workspace
        run: |
          mv "$GITHUB_WORKSPACE" "$(mktemp -d "$GITHUB_WORKSPACE.old.XXXXXX")"
          mkdir "$GITHUB_WORKSPACE"
          rm -rf "$GITHUB_WORKSPACE".old.* || echo "::warning::Old files need root to delete."
      - uses: actions/checkout@1111111111111111111111111111111111111111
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
      - name: Make room
        if: runner.environment == 'github-hosted'
        env:
          TARGET: ${{ matrix.id }}
        shell: sh
        working-directory: scripts
        continue-on-error: true
        timeout-minutes: 5
        run: |
          df -h
          ./make-room.sh "$TARGET"
      - name: Check the machine
        run: pipeline doctor matrix/everything.yml --job "$JOB_ID" --engine docker
      - id: compile-cache
        uses: mirror/cache/restore@2222222222222222222222222222222222222222
        with:
          path: ~/.cache/cuda-wheel-pipeline/compile
          key: compile/version-2/${{ matrix.id }}/${{ github.run_id }}.${{ github.run_attempt }}
          restore-keys: compile/version-2/${{ matrix.id }}/
      - name: Build, gate and test for Python ${{ join(matrix.python, ', ') }}
        env:
          RELEASE_DATE: ${{ needs.plan.outputs.date }}
          RELEASE_BUILD: ${{ needs.plan.outputs.build }}
          SCCACHE_WEBDAV_TOKEN: ${{ github.event_name != 'pull_request' && secrets.SCCACHE_WEBDAV_TOKEN || '' }}
        run: |
          exec pipeline build matrix/everything.yml --job "$JOB_ID" --engine docker \
            --date "$RELEASE_DATE" --build "$RELEASE_BUILD" --out "$RUNNER_TEMP/dist" ${PIPELINE_KEEP_GOING:+--keep-going}
      - if: ${{ always() && github.event_name != 'pull_request' && steps.compile-cache.outcome == 'success' }}
        uses: mirror/cache/save@2222222222222222222222222222222222222222
        with:
          path: ~/.cache/cuda-wheel-pipeline/compile
          key: ${{ steps.compile-cache.outputs.cache-primary-key }}
      - if: ${{ success() || (failure() && env.PIPELINE_KEEP_GOING) }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: wheels-${{ matrix.id }}
          path: ${{ runner.temp }}/dist
          if-no-files-found: error
          compression-level: 0
          overwrite: true
          retention-days: 30
      - id: report
        uses: example/report-size@0123456789abcdef0123456789abcdef01234567
        with:
          folder: ${{ runner.temp }}/dist
          strict: true
          depth: 3
          python: "3.10"
      - name: Leave an empty workspace
        if: ${{ always() }}
        run: |
          mv "$GITHUB_WORKSPACE" "$(mktemp -d "$GITHUB_WORKSPACE.old.XXXXXX")"
          mkdir "$GITHUB_WORKSPACE"
          rm -rf "$GITHUB_WORKSPACE".old.* || echo "::warning::Old files need root to delete."

  macos:
    name: ${{ matrix.id }}
    needs: plan
    if: ${{ contains(needs.plan.outputs.flavors, 'macos') && contains(needs.plan.outputs.matrices, '"macos":') }}
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.matrices)['macos'] }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 360
    permissions: {contents: read}
    env:
      SCCACHE_WEBDAV_ENDPOINT: https://cache.example.org
      VERBOSE: "on"
      LEVEL: "1.10"
      JOB_ID: ${{ matrix.id }}
      PIPELINE_PINS: ${{ needs.plan.outputs.pins }}
      PIPELINE_KEEP_GOING: ${{ needs.plan.outputs.keep_going }}
      PIPELINE_CACHE_DIR: ~/.cache/cuda-wheel-pipeline
    steps:
      - uses: actions/checkout@1111111111111111111111111111111111111111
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
      - name: Make room
        if: runner.environment == 'github-hosted'
        env:
          TARGET: ${{ matrix.id }}
        shell: sh
        working-directory: scripts
        continue-on-error: true
        timeout-minutes: 5
        run: |
          df -h
          ./make-room.sh "$TARGET"
      - name: Check the machine
        run: pipeline doctor matrix/everything.yml --job "$JOB_ID"
      - id: compile-cache
        uses: mirror/cache/restore@2222222222222222222222222222222222222222
        with:
          path: ~/.cache/cuda-wheel-pipeline/compile
          key: compile/version-2/${{ matrix.id }}/${{ github.run_id }}.${{ github.run_attempt }}
          restore-keys: compile/version-2/${{ matrix.id }}/
      - name: Build, gate and test for Python ${{ join(matrix.python, ', ') }}
        timeout-minutes: 340
        env:
          RELEASE_DATE: ${{ needs.plan.outputs.date }}
          RELEASE_BUILD: ${{ needs.plan.outputs.build }}
          SCCACHE_WEBDAV_TOKEN: ${{ github.event_name != 'pull_request' && secrets.SCCACHE_WEBDAV_TOKEN || '' }}
        run: |
          exec pipeline build matrix/everything.yml --job "$JOB_ID" \
            --date "$RELEASE_DATE" --build "$RELEASE_BUILD" --out "$RUNNER_TEMP/dist" ${PIPELINE_KEEP_GOING:+--keep-going}
      - if: ${{ always() && github.event_name != 'pull_request' && steps.compile-cache.outcome == 'success' }}
        uses: mirror/cache/save@2222222222222222222222222222222222222222
        with:
          path: ~/.cache/cuda-wheel-pipeline/compile
          key: ${{ steps.compile-cache.outputs.cache-primary-key }}
      - if: ${{ success() || (failure() && env.PIPELINE_KEEP_GOING) }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: wheels-${{ matrix.id }}
          path: ${{ runner.temp }}/dist
          if-no-files-found: error
          compression-level: 0
          overwrite: true
          retention-days: 30
      - id: report
        uses: example/report-size@0123456789abcdef0123456789abcdef01234567
        with:
          folder: ${{ runner.temp }}/dist
          strict: true
          depth: 3
          python: "3.10"

  gpu-test:
    name: ${{ matrix.id }} on a GPU
    needs: [plan, linux-cuda, linux-cuda-link, linux-cuda-self-hosted-link]
    if: ${{ !cancelled() && needs.plan.result == 'success' && github.event_name != 'pull_request' && contains(needs.plan.outputs.flavors, 'linux-cuda') && contains(needs.plan.outputs.matrices, '"gpu-test":') }}
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.matrices)['gpu-test'] }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 600
    permissions: {contents: read}
    env:
      SCCACHE_WEBDAV_ENDPOINT: https://cache.example.org
      VERBOSE: "on"
      LEVEL: "1.10"
      JOB_ID: ${{ matrix.id }}
      PIPELINE_PINS: ${{ needs.plan.outputs.pins }}
      PIPELINE_KEEP_GOING: ${{ needs.plan.outputs.keep_going }}
    steps:
      - name: Start with an empty workspace
        run: |
          mv "$GITHUB_WORKSPACE" "$(mktemp -d "$GITHUB_WORKSPACE.old.XXXXXX")"
          mkdir "$GITHUB_WORKSPACE"
          rm -rf "$GITHUB_WORKSPACE".old.* || echo "::warning::Old files need root to delete."
      - uses: actions/checkout@1111111111111111111111111111111111111111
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
      - run: nvidia-smi
      - name: Check the machine
        run: pipeline doctor matrix/everything.yml --job "$JOB_ID" --gpu-test
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: wheels-${{ matrix.id }}
          path: ${{ runner.temp }}/dist
      - name: Test the wheels on the GPU
        env:
          SCCACHE_WEBDAV_TOKEN: ${{ github.event_name != 'pull_request' && secrets.SCCACHE_WEBDAV_TOKEN || '' }}
        run: exec pipeline test matrix/everything.yml --job "$JOB_ID" ${PIPELINE_KEEP_GOING:+--keep-going} --gpu --out "$RUNNER_TEMP/dist"
      - if: ${{ success() || (failure() && env.PIPELINE_KEEP_GOING) }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: tests-${{ matrix.id }}
          path: ${{ runner.temp }}/dist/**/*.json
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

  lint:
    needs: plan
    if: ${{ github.event_name != 'pull_request' && needs.plan.outputs.flavors != '' }}
    runs-on: [ubuntu-24.04]
    timeout-minutes: 360
    permissions: {contents: read}
    env:
      SCCACHE_WEBDAV_ENDPOINT: https://cache.example.org
      VERBOSE: "on"
      LEVEL: "1.10"
    steps:
      - uses: actions/checkout@1111111111111111111111111111111111111111
        with:
          ref: ${{ needs.plan.outputs.commit }}
          submodules: recursive
          persist-credentials: false
      - run: make lint

  benchmark:
    needs: plan
    if: ${{ github.event_name != 'pull_request' && needs.plan.outputs.flavors != '' }}
    runs-on: [self-hosted, linux]
    timeout-minutes: 600
    permissions: {contents: read}
    env:
      SCCACHE_WEBDAV_ENDPOINT: https://cache.example.org
      VERBOSE: "on"
      LEVEL: "1.10"
    steps:
      - name: Start with an empty workspace
        run: |
          mv "$GITHUB_WORKSPACE" "$(mktemp -d "$GITHUB_WORKSPACE.old.XXXXXX")"
          mkdir "$GITHUB_WORKSPACE"
          rm -rf "$GITHUB_WORKSPACE".old.* || echo "::warning::Old files need root to delete."
      - uses: actions/checkout@1111111111111111111111111111111111111111
        with:
          ref: ${{ needs.plan.outputs.commit }}
          submodules: recursive
          persist-credentials: false
      - run: make benchmark
      - name: Leave an empty workspace
        if: ${{ always() }}
        run: |
          mv "$GITHUB_WORKSPACE" "$(mktemp -d "$GITHUB_WORKSPACE.old.XXXXXX")"
          mkdir "$GITHUB_WORKSPACE"
          rm -rf "$GITHUB_WORKSPACE".old.* || echo "::warning::Old files need root to delete."

  unit:
    needs: plan
    if: ${{ github.event_name != 'pull_request' && needs.plan.outputs.flavors != '' }}
    permissions: {contents: read}
    uses: example/workflows/.github/workflows/unit.yml@0123456789abcdef0123456789abcdef01234567
    with:
      quick: false
    secrets:
      CODECOV_TOKEN: ${{ secrets.CODECOV_TOKEN }}

  hold-commit:
    needs: plan
    if: ${{ (github.event_name != 'pull_request') && needs.plan.outputs.flavors != '' && !inputs.dry-run }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write # one temporary branch
    steps:
      - uses: actions/checkout@1111111111111111111111111111111111111111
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
        run: pipeline hold matrix/everything.yml

  publish:
    needs: [plan, linux-cuda, linux-cuda-link, linux-cuda-self-hosted-link, linux-cpu-self-hosted, macos, gpu-test, lint, benchmark, unit, hold-commit]
    if: ${{ !cancelled() && needs.plan.result == 'success' && (needs.plan.outputs.keep_going || (!contains(needs.*.result, 'failure') && !contains(needs.*.result, 'cancelled'))) && needs.lint.result == 'success' && needs.benchmark.result == 'success' && needs.unit.result == 'success' && (github.event_name != 'pull_request') && needs.plan.outputs.flavors != '' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    environment: approved releases
    permissions:
      contents: write # the release and its tag
      id-token: write # proves which workflow this is
      attestations: write # the attestation
    env:
      FLAVORS: ${{ needs.plan.outputs.flavors }}
      PRERELEASE: ${{ needs.plan.outputs.prerelease }}
      ACCEPT_LOSS: ${{ inputs.accept-loss || '' }}
      DRY_RUN: ${{ inputs.dry-run || '' }}
      KEEP_GOING: ${{ needs.plan.outputs.keep_going }}
      PIPELINE_PINS: ${{ needs.plan.outputs.pins }}
    steps:
      - uses: actions/checkout@1111111111111111111111111111111111111111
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
          pipeline release matrix/everything.yml --to github --skip-build --out "$RUNNER_TEMP/dist" -y \
            "${flavors[@]/#/--flavor=}" ${PRERELEASE:+--prerelease} ${ACCEPT_LOSS:+--accept-loss} \
            --stage "$RUNNER_TEMP/stage" ${KEEP_GOING:+--keep-going}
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
          pipeline release matrix/everything.yml --to github --skip-build --out "$RUNNER_TEMP/dist" -y \
            "${flavors[@]/#/--flavor=}" ${PRERELEASE:+--prerelease} ${ACCEPT_LOSS:+--accept-loss} \
            ${DRY_RUN:+--dry-run} --attestation "$BUNDLE" --github-output ${KEEP_GOING:+--keep-going}
      - name: Delete the temporary branch
        if: ${{ !inputs.dry-run }}
        env:
          GH_TOKEN: ${{ github.token }}
        run: pipeline hold matrix/everything.yml --delete
      - name: Delete old prereleases
        if: ${{ !inputs.dry-run && env.PRERELEASE }}
        env:
          GH_TOKEN: ${{ github.token }}
        run: pipeline prune matrix/everything.yml --from github -y
      - name: Gather the files that PyPI lacks
        if: ${{ !inputs.dry-run && !needs.plan.outputs.prerelease && !needs.plan.outputs.missing }}
        env:
          GH_TOKEN: ${{ github.token }}
          TAG: ${{ steps.release.outputs.tag }}
        run: pipeline upload matrix/everything.yml --from github --tag "$TAG" --stage pypi-upload
      - if: ${{ hashFiles('pypi-upload/first/*') != '' }}
        uses: pypa/gh-action-pypi-publish@dc37677b2e1c63e2034f94d8a5b11f265b73ba33 # v1.14.2
        with:
          packages-dir: pypi-upload/first
          skip-existing: true

  finish-pypi:
    needs: plan
    if: ${{ needs.plan.outputs.published_tag && (github.event_name != 'pull_request') && !inputs.dry-run && !needs.plan.outputs.prerelease && !needs.plan.outputs.missing && !inputs.index-only }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    environment: approved releases
    permissions:
      contents: read
      id-token: write # proves which workflow this is
    steps:
      - uses: actions/checkout@1111111111111111111111111111111111111111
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
        run: pipeline upload matrix/everything.yml --from github --tag "$TAG" --stage pypi-upload
      - if: ${{ hashFiles('pypi-upload/first/*') != '' }}
        uses: pypa/gh-action-pypi-publish@dc37677b2e1c63e2034f94d8a5b11f265b73ba33 # v1.14.2
        with:
          packages-dir: pypi-upload/first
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
      - uses: actions/checkout@1111111111111111111111111111111111111111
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
        run: pipeline index matrix/everything.yml --from github --out "$RUNNER_TEMP/site"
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
        run: pipeline index matrix/everything.yml --from github --check "$SITE_URL"
