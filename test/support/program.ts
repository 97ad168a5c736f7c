import { Effect } from "effect"
import { join } from "node:path"
import { fileURLToPath } from "node:url"
import { makeTempDirectory, ON_SOURCE, spawnTethered } from "../../scripts/system/process.ts"
import { eventually, type WaitOptions } from "./eventually.ts"

/** The root of the checkout. */
export const projectRoot = join(import.meta.dirname, "../../")

export interface ProgramOptions {
  readonly args?: ReadonlyArray<string>
  /** Added to this process's environment. */
  readonly env?: Readonly<Record<string, string>>
  readonly nodeOptions?: ReadonlyArray<string>
}

/**
 * Runs a TypeScript file, given as a URL or a path from the project's root, in a process of its own. It may import
 * "effect-rabbitmq". Signals reach it directly, and it is killed when the test ends.
 */
export const spawnProgram = Effect.fnUntraced(function* (file: string | URL, options: ProgramOptions = {}) {
  const path = file instanceof URL ? fileURLToPath(file) : file
  const args = [ON_SOURCE, ...(options.nodeOptions ?? []), path, ...(options.args ?? [])]
  const env = { ...process.env, NO_COLOR: "1", ...options.env }
  const child = yield* Effect.acquireRelease(
    Effect.sync(() => spawnTethered(process.execPath, args, { cwd: projectRoot, env })),
    ({ end }) => Effect.promise(() => end("SIGKILL"))
  )
  const printed = { stdout: "", stderr: "" }
  for (const stream of ["stdout", "stderr"] as const) child[stream].on("data", (text) => (printed[stream] += text))

  const lines = () => child.output().split("\n").slice(0, -1)

  return {
    pid: child.pid,
    isRunning: child.isRunning,
    stdout: () => printed.stdout,
    stderr: () => printed.stderr,
    output: child.output,
    /** The complete lines of both streams so far. */
    lines,
    /** Gives the first line that matches, whenever it was printed. Dies with the output if the program ends first. */
    waitForLine: Effect.fnUntraced(function* (pattern: string | RegExp, wait?: WaitOptions) {
      const find = () =>
        lines().find((line) => (typeof pattern === "string" ? line.includes(pattern) : line.match(pattern)))
      const description = `a line with ${pattern}`
      const settled = () => find() !== undefined || !child.isRunning()
      yield* eventually(child.output, settled, { description, timeout: "30 seconds", ...wait })
      return find() ?? (yield* Effect.die(new Error(`${path} ended without ${description}:\n${child.output()}`)))
    }),
    signal: (signal: NodeJS.Signals) => Effect.sync(() => child.signal(signal)),
    /** Waits for the end, and gives `{ code, signal }`. */
    exit: Effect.promise(() => child.exited)
  }
})

/** The path of an empty directory outside the checkout, removed when the test ends. */
export const tempDirectory = Effect.acquireRelease(Effect.sync(makeTempDirectory), ({ remove }) =>
  Effect.promise(remove)
).pipe(Effect.map(({ path }) => path))
