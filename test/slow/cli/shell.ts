import { expect } from "@effect/vitest"
import { Effect } from "effect"
import { writeFileSync } from "node:fs"
import { mkdtemp } from "node:fs/promises"
import { delimiter, join } from "node:path"
import { spawnTethered } from "../../../scripts/system/process.ts"
import type { Vhost } from "../../support/broker.ts"
import { Jobs, withQueues } from "../../support/deadLetters.ts"
import { eventually } from "../../support/eventually.ts"
import { captureLogs } from "../../support/logs.ts"
import { shellEnvironment } from "../../support/package.ts"

const inherited = Object.fromEntries(
  Object.entries(shellEnvironment).filter(([name]) => !/RABBITMQ_|^(AMQP_URL|COLUMNS|NODE_OPTIONS)$/.test(name))
)

const shellIn = Effect.fnUntraced(function* (project: string, vhost: Vhost) {
  const cwd = yield* Effect.promise(() => mkdtemp(join(project, "work-")))
  const PATH = join(project, "node_modules/.bin") + delimiter + process.env["PATH"]
  const write = (name: string, content: string | Uint8Array) => writeFileSync(join(cwd, name), content)

  const start = Effect.fnUntraced(function* (line: string, variables: Record<string, string> = {}) {
    const env = { ...inherited, PATH, NO_COLOR: "1", RABBITMQ_URL: vhost.url, ...variables }
    const child = yield* Effect.acquireRelease(
      Effect.sync(() => spawnTethered("/bin/sh", ["-c", line], { cwd, env })),
      ({ end }) => Effect.promise(() => end("SIGKILL"))
    )
    const printed = { stdout: "", stderr: "" }
    for (const stream of ["stdout", "stderr"] as const) child[stream].on("data", (text) => (printed[stream] += text))
    return {
      printed,
      signal: child.signal,
      shows: (text: string) => eventually(child.output, (all) => all.includes(text), { timeout: "60 seconds" }),
      result: Effect.promise(async () => ({ code: (await child.exited).code, ...printed }))
    }
  })

  const run = (line: string, variables?: Record<string, string>) =>
    Effect.flatMap(start(line, variables), ({ result }) => result)
  const command = (args: string, variables?: Record<string, string>) => run(`exec effect-rabbitmq ${args}`, variables)
  const output = (args: string, variables?: Record<string, string>) =>
    Effect.map(command(args, variables), ({ code, stderr, stdout }) => (expect(code, stderr).toBe(0), stdout))

  return {
    vhost,
    write,
    start,
    run,
    command,
    /** The standard output of a command that must succeed. */
    output,
    json: (args: string, variables?: Record<string, string>) =>
      Effect.map(output(`${args} --json`, variables), (text) => JSON.parse(text)),
    /** The one line of a command that must fail and print nothing else. */
    error: (args: string, variables?: Record<string, string>) =>
      Effect.map(command(args, variables), (result) => {
        expect(result).toEqual({ code: 1, stdout: "", stderr: expect.stringMatching(/^error: .*\n$/) })
        return result.stderr.slice("error: ".length, -1)
      }),
    /** On a pseudo-terminal of util-linux's `script`, which takes one answer. */
    inTerminal: Effect.fnUntraced(function* (args: string, columns: number = 80) {
      const keyboard = "(until [ -s keys ]; do sleep 0.05; done; cat keys; rm keys; exec sleep 600) >keyboard 2>&- &"
      // Not by `exec`: script spins for ever if it has children other than its own.
      const session = `script -qec 'stty cols ${columns}; exec effect-rabbitmq ${args}' /dev/null <keyboard; exit`
      const child = yield* start(`rm -f keyboard; mkfifo keyboard; ${keyboard} ${session}`, { SHELL: "/bin/sh" })
      return { ...child, type: (keys: string) => write("keys", keys) }
    })
  }
})

export type Shell = Effect.Success<ReturnType<typeof shellIn>>

/** Makes tests that have a directory in the project, and a vhost with `jobs` that RABBITMQ_URL points to. */
export const testsIn =
  (project: () => string) =>
  (body: (shell: Shell) => Generator<Effect.Effect<unknown, unknown, any>, void, never>) =>
  () =>
    withQueues([Jobs], function* (vhost) {
      yield* body(yield* shellIn(project(), vhost))
    }).pipe(Effect.provide(captureLogs().layer))

export type InShell = ReturnType<typeof testsIn>
