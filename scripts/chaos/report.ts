// A verdict as text.
import { rules, type Verdict } from "./check.ts"
import { faultKinds } from "./schedule.ts"

const MAX_EXAMPLES = 10

const seconds = (millis: number | undefined): string =>
  millis === undefined ? "-" : millis === Infinity ? "never" : `${(millis / 1000).toFixed(1)} s`

const row = (label: string, ...cells: ReadonlyArray<string | number>): string =>
  label.padEnd(22) + cells.map((cell) => cell.toLocaleString("en-US").padStart(10)).join("")

const recoveryRow = (label: string, recoveries: Verdict["recoveries"]): string => {
  const times = recoveries.map(({ millis }) => millis).toSorted((a, b) => a - b)
  return row(label, times.length, seconds(times[times.length >> 1]), seconds(times.at(-1)))
}

export const report = ({ recoveries, violations, ...counts }: Verdict): string =>
  [
    row("messages confirmed", counts.confirmed),
    row("  succeeded", counts.succeeded),
    row("  dead-lettered", counts.deadLettered),
    row("  lost", violations.filter(({ rule }) => rule === "lost").length),
    row("duplicates", counts.duplicates),
    row("retries", counts.retries),
    "",
    row("recovery", "faults", "median", "longest"),
    ...faultKinds
      .map((kind) => [kind, recoveries.filter((recovery) => recovery.kind === kind)] as const)
      .flatMap(([kind, own]) => (own.length === 0 ? [] : [recoveryRow(`  ${kind}`, own)])),
    recoveryRow("  all", recoveries),
    "",
    ...Object.entries(rules).flatMap(([rule, text]) => {
      const found = violations.filter((violation) => violation.rule === rule)
      const examples = found.slice(0, MAX_EXAMPLES).map(({ detail }) => `  ${detail}`)
      return found.length === 0 ? [] : [`${found.length} × ${text}`, ...examples]
    }),
    violations.length === 0 ? "PASSED" : "FAILED"
  ].join("\n")
