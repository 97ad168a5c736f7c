import { existsSync, realpathSync } from "node:fs"
import { readFile, writeFile } from "node:fs/promises"
import { delimiter, dirname, join } from "node:path"
import { findExecutables, firstAvailable, fromCondaForge, fromDebian } from "../system/install.ts"

/** The release that is fetched when none is installed, and that benchmarks ask for. */
export const currentVersion = "4.2.5"

export interface Installation {
  /** The plain `rabbitmq-server` script. */
  readonly server: string
  /** What the script needs in its environment to find its own Erlang. */
  readonly env: Readonly<Record<string, string>>
}

const pathWith = (directory: string): string => `${directory}${delimiter}${process.env.PATH}`

// Packages put a wrapper on PATH that switches user and data directory. The plain script sits beside rabbitmq-env.
const plainScript = (candidates: ReadonlyArray<string>, otherwise: string): string => {
  const directory = candidates
    .filter((path) => existsSync(path))
    .map((path) => dirname(realpathSync(path)))
    .find((path) => existsSync(join(path, "rabbitmq-env")))
  if (directory === undefined) throw new Error(otherwise)
  return join(directory, "rabbitmq-server")
}

const installed = async (): Promise<Installation> => ({
  server: plainScript(findExecutables("rabbitmq-server", ["/usr/lib/rabbitmq/bin"]), "rabbitmq-server is not on PATH"),
  env: {}
})

const condaForge = async (version: string): Promise<Installation> => {
  const prefix = await fromCondaForge(`rabbitmq-server=${version}`)
  return { server: join(prefix, "lib/rabbitmq/sbin/rabbitmq-server"), env: { PATH: pathWith(join(prefix, "bin")) } }
}

const relocateErlang = async (root: string): Promise<void> => {
  const erl = join(root, "usr/lib/erlang/bin/erl")
  const script = await readFile(erl, "utf8")
  await writeFile(erl, script.replaceAll("ROOTDIR=/usr/lib/erlang", 'ROOTDIR="$ERL_ROOTDIR"'))
}

/** Debian's RabbitMQ and Erlang, unpacked in the user's cache directory. */
export const debian = async (): Promise<Installation> => {
  const root = await fromDebian("rabbitmq-server", /^erlang-(?!base-hipe)/, relocateErlang)
  return {
    server: join(root, "usr/lib/rabbitmq/bin/rabbitmq-server"),
    env: { PATH: pathWith(join(root, "usr/bin")), ERL_ROOTDIR: join(root, "usr/lib/erlang") }
  }
}

/**
 * Finds a RabbitMQ to run. `RABBITMQ_SERVER_BIN` names a script outright. Otherwise a version, given here or in
 * `RABBITMQ_VERSION`, comes from conda-forge. Otherwise it is the installed one, else conda-forge's, else Debian's.
 */
export const findRabbitMQ = async (version = process.env.RABBITMQ_VERSION): Promise<Installation> => {
  const named = process.env.RABBITMQ_SERVER_BIN
  if (named) {
    const problem = `RABBITMQ_SERVER_BIN is ${named}, which is not a rabbitmq-server script with rabbitmq-env beside it`
    return { server: plainScript([named], problem), env: {} }
  }
  const orName = "or set RABBITMQ_SERVER_BIN to a rabbitmq-server script."
  return version
    ? firstAvailable(
        { "conda-forge": () => condaForge(version) },
        `Could not get RabbitMQ ${version}. Install micromamba so that it can be fetched, ${orName}`
      )
    : firstAvailable(
        { installed, "conda-forge": () => condaForge(currentVersion), Debian: debian },
        `RabbitMQ was not found. Install it (\`apt install rabbitmq-server\`, \`brew install rabbitmq\`), ${orName}`
      )
}
