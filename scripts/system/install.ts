import { existsSync } from "node:fs"
import { mkdir, mkdtemp, readdir, realpath, rm, symlink } from "node:fs/promises"
import { homedir } from "node:os"
import { delimiter, join } from "node:path"
import { run } from "./process.ts"

/** Every copy of a program on PATH, then in the given directories. */
export const findExecutables = (name: string, directories: ReadonlyArray<string> = []): Array<string> =>
  [...(process.env.PATH ?? "").split(delimiter), ...directories]
    .map((directory) => join(directory, name))
    .filter((path) => existsSync(path))

/**
 * A conda prefix cannot be moved, so each caller fills a directory of its own and then races to link it under the
 * shared name. Nobody sees half an installation, and a caller that is killed leaves no lock behind.
 */
const installOnce = async (name: string, install: (prefix: string) => Promise<unknown>): Promise<string> => {
  const cache = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "effect-rabbitmq")
  const link = join(cache, name.replace(/[^\w.-]+/g, "-"))
  if (!existsSync(link)) {
    await mkdir(cache, { recursive: true })
    const attempt = await mkdtemp(`${link}.`)
    try {
      await install(join(attempt, "prefix"))
      await symlink(join(attempt, "prefix"), link)
    } catch (error) {
      await rm(attempt, { recursive: true, force: true })
      if (!existsSync(link)) throw error
    }
  }
  return realpath(link)
}

const announce = (tool: string, what: string): void => {
  if (findExecutables(tool).length === 0) throw new Error(`${tool} is not on PATH`)
  console.error(`Fetching ${what} into the user's cache directory...`)
}

/** The cached prefix of a conda-forge package such as `postgresql=17`, fetched with micromamba on first use. */
export const fromCondaForge = (spec: string): Promise<string> =>
  installOnce(`conda-${spec}`, (prefix) => {
    announce("micromamba", `${spec} from conda-forge`)
    return run("micromamba", ["create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge", spec])
  })

/**
 * The cached root of a Debian package, with those of its dependencies that match `bundled`. It is unpacked and not
 * installed, which needs no root and starts no system service. `relocate` then mends any absolute paths in it.
 */
export const fromDebian = (
  name: string,
  bundled: RegExp,
  relocate?: (root: string) => Promise<void>
): Promise<string> =>
  installOnce(`debian-${name}`, async (prefix) => {
    announce("apt-get", `${name} from Debian`)
    const tree = await run("apt-cache", ["depends", "--recurse", "--important", name])
    const packages = new Set([name, ...tree.split("\n").filter((line) => /^\w/.test(line) && bundled.test(line))])
    const cwd = join(prefix, "archives")
    await mkdir(cwd, { recursive: true })
    await run("apt-get", ["download", ...packages], { cwd })
    for (const archive of await readdir(cwd)) await run("dpkg-deb", ["--extract", archive, prefix], { cwd })
    await rm(cwd, { recursive: true })
    await relocate?.(prefix)
  })

/** Tries each named source in turn. If none works, rejects with one message: the advice, then why each failed. */
export const firstAvailable = async <A>(sources: Record<string, () => Promise<A>>, advice: string): Promise<A> => {
  const reasons: Array<string> = []
  for (const [name, source] of Object.entries(sources)) {
    try {
      return await source()
    } catch (error) {
      reasons.push(`  ${name}: ${error instanceof Error ? error.message.trim() : error}`)
    }
  }
  throw new Error([advice, ...reasons].join("\n"))
}
