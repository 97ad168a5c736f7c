// The command line of a run.
import { parseArgs } from "node:util"
import { faultKinds } from "./schedule.ts"
import { flaws } from "./workload.ts"

export const usage = `npm run chaos -- [flags]

  --seed N          decides the messages and the faults (default 1)
  --messages N      at least this many confirmed publishes (default 200000)
  --faults N        (default 100)
  --short           20000 messages and 14 faults, unless given otherwise
  --rabbitmq X.Y.Z  a release from conda-forge (default: RABBITMQ_VERSION, or the installed one)
  --kinds A,B       only these faults: ${faultKinds.join(", ")}
  --flaw NAME       broken workers, to see the checker fail: ${flaws.join(", ")}`

const whole = (flag: string, text: string | undefined, fallback: number, max: number): number => {
  if (text === undefined) return fallback
  const digits = text.trim().replace(/[_,]/g, "")
  if (/^\d+$/.test(digits) && Number(digits) >= 1 && Number(digits) <= max) return Number(digits)
  throw new RangeError(`--${flag} must be a whole number from 1 to ${max}, not ${JSON.stringify(text)}`)
}

const among = <A extends string>(flag: string, text: string, choices: ReadonlyArray<A>): A => {
  const found = choices.find((choice) => choice === text.trim().toLowerCase())
  if (found === undefined) throw new RangeError(`--${flag} takes ${choices.join(", ")}, not ${JSON.stringify(text)}`)
  return found
}

const text = { type: "string" } as const
const flag = { type: "boolean" } as const

/** Throws for a flag or a value that makes no sense. */
export const parseOptions = (args: Array<string>) => {
  const { values } = parseArgs({
    args,
    options: {
      seed: text,
      messages: text,
      faults: text,
      rabbitmq: text,
      kinds: text,
      flaw: text,
      short: flag,
      help: flag
    }
  })
  return {
    help: values.help === true,
    version: values.rabbitmq?.trim(),
    seed: whole("seed", values.seed, 1, 2 ** 31 - 1),
    messages: whole("messages", values.messages, values.short ? 20_000 : 200_000, 2_000_000),
    faults: whole("faults", values.faults, values.short ? 14 : 100, 1000),
    kinds: values.kinds?.split(",").map((kind) => among("kinds", kind, faultKinds)),
    flaw: values.flaw === undefined ? undefined : among("flaw", values.flaw, flaws)
  }
}
