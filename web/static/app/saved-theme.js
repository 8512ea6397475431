// This runs before the first paint, which a module would not, so that the other theme never flashes.
document.documentElement.style.colorScheme = localStorage.getItem("tensord.theme") ?? "";
