import { afterAll, beforeAll, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { copyFile, cp, mkdir, readdir, readFile, writeFile } from "node:fs/promises"
import { existsSync } from "node:fs"
import { join } from "node:path"
import { makeTempDirectory, run } from "../../scripts/system/process.ts"
import { eventuallyEqual, freshVhost, projectRoot } from "../support/index.ts"

const workspace = makeTempDirectory()
const repository = join(workspace.path, "repository")
const tarball = join(workspace.path, "package.tgz")
const bin = (name) => join(projectRoot, "node_modules/.bin", name)

// `npm test` exports this project's npm settings, which a user's shell would not have.
const env = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^npm_(package|lifecycle)_|prefix$/.test(name))
)
const npm = (cwd, ...args) => run("npm", [...args, "--no-audit", "--no-fund", "--prefer-offline"], { cwd, env })

// A copy of the working tree, so that uncommitted work is tested and the checkout's own dist/ is left alone.
beforeAll(async () => {
  const git = (cwd, command) => run("git", command.split(" "), { cwd })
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
  await copyFile(join(repository, packed), tarball)
}, 300_000)

afterAll(workspace.remove)

const installInNewProject = async (name, source) => {
  const project = join(workspace.path, name)
  const { version } = JSON.parse(await readFile(join(projectRoot, "node_modules/effect/package.json"), "utf8"))
  await mkdir(project)
  await writeFile(join(project, "package.json"), JSON.stringify({ private: true, type: "module" }))
  await npm(project, "install", source, `effect@${version}`)
  return project
}

it("publint finds no fault in the packed package", async () => {
  expect(await run(bin("publint"), ["run", tarball, "--strict", "--level", "warning"])).toContain("All good")
})

it.live.each(
  [
    ["a tarball", tarball],
    ["a git URL", `git+file://${repository}`]
  ].map(([name, source]) => ({ name, source }))
)("installed from $name, it publishes, retries and dead-letters", ({ name, source }) =>
  Effect.gen(function* () {
    const vhost = yield* freshVhost
    const output = yield* Effect.promise(async () => {
      const cwd = await installInNewProject(name, source)
      await copyFile(new URL("programs/mainJob.mjs", import.meta.url), join(cwd, "main.mjs"))
      return run(process.execPath, ["main.mjs"], { cwd, env: { ...env, RABBITMQ_URL: vhost.url } })
    })

    expect(output.match(/(?<=^handled ).*/gm)).toEqual(["good 0", "broken 0", "flaky 0", "flaky 1"])
    yield* eventuallyEqual(vhost.counts("jobs"), { ready: 0, unacked: 0 })
    yield* eventuallyEqual(vhost.counts("jobs_dlq"), { ready: 1, unacked: 0 })
    expect(yield* vhost.client.takeAll("jobs_dlq")).toMatchObject([{ text: `{"kind":"broken"}` }])
  })
)

it("each module has a subpath with types, and the internals have none", async () => {
  const cwd = await installInNewProject("subpaths", tarball)
  const load = (subpath) => run(process.execPath, ["-e", `import("effect-rabbitmq/${subpath}")`], { cwd })
  const sources = await readdir(join(projectRoot, "src"))
  const modules = sources.filter((name) => /^[A-Z]/.test(name)).map((name) => name.replace(/\.ts$/, ""))
  expect(modules).toContain("Broker")
  for (const name of modules) await load(name)
  await expect(load("internal/anything")).rejects.toThrow("ERR_PACKAGE_PATH_NOT_EXPORTED")

  await writeFile(
    join(cwd, "main.ts"),
    modules.map((name) => `export * as ${name} from "effect-rabbitmq/${name}"\n`).join("")
  )
  await run(bin("tsc"), ["--noEmit", "--strict", "--skipLibCheck", "--module", "nodenext", "main.ts"], { cwd })
})
