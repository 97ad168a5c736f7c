export const jobs: (bytes: number) => (index: number) => unknown
