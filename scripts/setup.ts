// Installs the locked dependencies unless they are already there. It imports none of them.
import { spawnSync } from "node:child_process"
import { existsSync, readFileSync } from "node:fs"

interface Locked {
  readonly version: string
  readonly optional?: boolean
}

const root = new URL("..", import.meta.url)
const readJson = (path: string) => JSON.parse(readFileSync(new URL(path, root), "utf8"))

const isSatisfied = ([folder, locked]: [string, Locked]) => {
  const manifest = `${folder}/package.json`
  // npm leaves out the optional packages that are built for other platforms.
  return existsSync(new URL(manifest, root)) ? readJson(manifest).version === locked.version : locked.optional
}

const dependencies = Object.entries<Locked>(readJson("package-lock.json").packages).filter(([folder]) => folder !== "")

if (!dependencies.every(isSatisfied)) {
  console.error("Installing dependencies...")
  // Without scripts, because `prepare` would build dist/, which nothing in a checkout reads.
  const install = spawnSync("npm ci --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error", {
    cwd: root,
    shell: true,
    stdio: "inherit"
  })
  process.exit(install.status ?? 1)
}
