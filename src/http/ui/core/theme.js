// Light or dark: as the system prefers, unless the user has chosen.

const STORAGE_KEY = "warren.theme";

export const THEMES = ["system", "light", "dark"];

/** @returns {string} */
export function currentTheme() {
  return localStorage.getItem(STORAGE_KEY) ?? "system";
}

/** @param {string} theme */
export function setTheme(theme) {
  localStorage.setItem(STORAGE_KEY, theme);
  document.documentElement.dataset.theme = theme;
}

document.documentElement.dataset.theme = currentTheme();
