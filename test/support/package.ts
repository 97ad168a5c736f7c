import { existsSync } from "node:fs"
import { copyFile, cp, mkdir, readdir, readFile, writeFile } from "node:fs/promises"
import { join } from "node:path"
import { afterAll, beforeAll } from "vitest"
import { makeTempDirectory, run } from "../../scripts/system/process.ts"
import { projectRoot } from "./program.ts"

/** `npm test` exports this project's npm settings, which a user's shell would not have. */
export const shellEnvironment = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^npm_(package|lifecycle)_|prefix$/.test(name))
)

const npm = (cwd: string, ...args: Array<string>) =>
  run("npm", [...args, "--no-audit", "--no-fund", "--prefer-offline"], { cwd, env: shellEnvironment })

const git = (cwd: string, command: string) => run("git", command.split(" "), { cwd })

/**
 * Packs the package before a file's tests. It packs a copy of the working tree, so that uncommitted work is tested and
 * the checkout's own dist/ is left alone.
 */
export const packedPackage = () => {
  const workspace = makeTempDirectory()
  const repository = join(workspace.path, "repository")
  const tarball = join(workspace.path, "package.tgz")

  beforeAll(async () => {
    const files = (await git(projectRoot, "ls-files -z --cached --others --exclude-standard")).split("\0")
    for (const file of files.filter((name) => name !== "" && existsSync(join(projectRoot, name)))) {
      await cp(join(projectRoot, file), join(repository, file))
    }
    await git(repository, "init")
    await git(repository, "add --all")
    await git(repository, "-c user.name=test -c user.email=test@example.invalid commit --no-gpg-sign -m Snapshot")
    await npm(repository, "run", "setup")
    await npm(repository, "pack")
    const packed = (await readdir(repository)).find((name) => name.endsWith(".tgz"))
    await copyFile(join(repository, String(packed)), tarball)
  })

  afterAll(workspace.remove)

  /** Gives the new project's directory. With `peer: false` it is left to npm to install effect. */
  const installInNewProject = async (name: string, source: string, { peer = true } = {}) => {
    const project = join(workspace.path, name)
    const { version } = JSON.parse(await readFile(join(projectRoot, "node_modules/effect/package.json"), "utf8"))
    await mkdir(project)
    await writeFile(join(project, "package.json"), JSON.stringify({ private: true, type: "module" }))
    await npm(project, "install", source, ...(peer ? [`effect@${version}`] : []))
    return project
  }

  return { repository, tarball, installInNewProject }
}
