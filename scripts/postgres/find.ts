import { existsSync, readdirSync, realpathSync } from "node:fs"
import { delimiter, dirname, join, relative } from "node:path"
import { findExecutables, firstAvailable, fromCondaForge, fromDebian } from "../system/install.ts"

/** The release that is fetched when none is installed. */
const currentVersion = "17"

export interface Installation {
  /** The directory that `bin` and `libraries` are relative to. */
  readonly root: string
  /** Where `initdb` and `postgres` are. */
  readonly bin: string
  readonly libraries: ReadonlyArray<string>
  /** It is in this user's cache, where no other user may be able to look. */
  readonly cached: boolean
}

const children = (directory: string): Array<string> =>
  existsSync(directory) ? readdirSync(directory).map((name) => join(directory, name)) : []

// Debian keeps the servers off PATH, in a directory for each major version.
const debianBins = (root: string): Array<string> =>
  children(join(root, "usr/lib/postgresql"))
    .toSorted()
    .toReversed()
    .map((directory) => join(directory, "bin"))

const withServer = (directories: ReadonlyArray<string>, otherwise: string): string => {
  const found = directories.find((bin) => ["initdb", "postgres"].every((name) => existsSync(join(bin, name))))
  if (found === undefined) throw new Error(otherwise)
  return found
}

const inPlace = (root: string): Installation => ({ root, bin: ".", libraries: [], cached: false })

const installed = async (): Promise<Installation> => {
  const directories = findExecutables("initdb", debianBins("/")).map((path) => dirname(realpathSync(path)))
  return inPlace(withServer(directories, "initdb is not on PATH"))
}

const condaForge = async (version: string): Promise<Installation> => ({
  root: await fromCondaForge(`postgresql=${version}`),
  bin: "bin",
  libraries: [],
  cached: true
})

/** Debian's PostgreSQL, with the libraries that a small system lacks, unpacked in the user's cache directory. */
export const debian = async (): Promise<Installation> => {
  const root = await fromDebian("postgresql", /^(postgresql-\d|libpq5|libicu|libldap|libsasl2-2|libxml2)/)
  const bin = relative(root, withServer(debianBins(root), "the package has no initdb"))
  const libraries = children(join(root, "usr/lib")).filter((path) => path.includes("-linux-gnu"))
  return { root, bin, libraries: libraries.map((path) => relative(root, path)), cached: true }
}

/** What the programs of an installation need in their environment. */
export const environmentOf = ({ libraries, root }: Installation): NodeJS.ProcessEnv =>
  libraries.length === 0 ? {} : { LD_LIBRARY_PATH: libraries.map((path) => join(root, path)).join(delimiter) }

/**
 * Finds a PostgreSQL to run. `POSTGRES_BIN` names its directory outright. Otherwise a version, given here or in
 * `POSTGRES_VERSION`, comes from conda-forge. Otherwise it is the installed one, else conda-forge's, else Debian's.
 */
export const findPostgres = async (version = process.env.POSTGRES_VERSION): Promise<Installation> => {
  const named = process.env.POSTGRES_BIN
  if (named) return inPlace(withServer([named], `POSTGRES_BIN is ${named}, which does not hold initdb and postgres`))
  return firstAvailable(
    version
      ? { "conda-forge": () => condaForge(version) }
      : { installed, "conda-forge": () => condaForge(currentVersion), Debian: debian },
    `PostgreSQL${version ? ` ${version}` : ""} was not found. Install it (\`apt install postgresql\`, ` +
      "`brew install postgresql`), or set POSTGRES_BIN to the directory of initdb and postgres."
  )
}
