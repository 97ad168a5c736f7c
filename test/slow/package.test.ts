import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { copyFile, readdir, writeFile } from "node:fs/promises"
import { join } from "node:path"
import { run } from "../../scripts/system/process.ts"
import { eventuallyEqual, freshVhost, projectRoot } from "../support/index.ts"
import { packedPackage, shellEnvironment } from "../support/package.ts"

const { installInNewProject, repository, tarball } = packedPackage()
const bin = (name) => join(projectRoot, "node_modules/.bin", name)

let fromTarball
const tarballProject = () => (fromTarball ??= installInNewProject("tarball", tarball))

it("publint finds no fault in the packed package", async () => {
  expect(await run(bin("publint"), ["run", tarball, "--strict", "--level", "warning"])).toContain("All good")
})

it.live.each([
  { name: "a tarball", install: tarballProject },
  { name: "a git URL", install: () => installInNewProject("git", `git+file://${repository}`) }
])("installed from $name, it publishes, retries and dead-letters", ({ install }) =>
  Effect.gen(function* () {
    const vhost = yield* freshVhost
    const output = yield* Effect.promise(async () => {
      const cwd = await install()
      await copyFile(new URL("programs/mainJob.mjs", import.meta.url), join(cwd, "main.mjs"))
      return run(process.execPath, ["main.mjs"], { cwd, env: { ...shellEnvironment, RABBITMQ_URL: vhost.url } })
    })

    expect(output.match(/(?<=^handled ).*/gm)).toEqual(["good 0", "broken 0", "flaky 0", "flaky 1"])
    yield* eventuallyEqual(vhost.counts("jobs"), { ready: 0, unacked: 0 })
    yield* eventuallyEqual(vhost.counts("jobs_dlq"), { ready: 1, unacked: 0 })
    expect(yield* vhost.client.takeAll("jobs_dlq")).toMatchObject([{ text: `{"kind":"broken"}` }])
  })
)

it("each module has a subpath with types, and the internals have none", async () => {
  const cwd = await tarballProject()
  const load = (...subpaths) =>
    run(process.execPath, ["-e", subpaths.map((name) => `import("effect-rabbitmq/${name}")`).join(";")], { cwd })
  const sources = await readdir(join(projectRoot, "src"))
  const modules = sources.flatMap((name) => /^[A-Z]\w*|^(sql|testing)$/.exec(name)?.[0] ?? [])
  expect(modules).toContain("Broker")
  await load(...modules)
  await expect(load("internal/anything")).rejects.toThrow("ERR_PACKAGE_PATH_NOT_EXPORTED")

  await writeFile(
    join(cwd, "main.ts"),
    modules.map((name) => `export * as ${name} from "effect-rabbitmq/${name}"\n`).join("")
  )
  await run(bin("tsc"), ["--noEmit", "--strict", "--skipLibCheck", "--module", "nodenext", "main.ts"], { cwd })
})
