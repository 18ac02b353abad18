file(GLOB_RECURSE scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py)
file(GLOB_RECURSE resources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} OWTSlicerLib/* Resources/*)
list(FILTER resources EXCLUDE REGEX "\\.py$|/__pycache__/")

slicerMacroBuildScriptedModule(
  NAME OWTSlicer
  SCRIPTS ${scripts}
  RESOURCES ${resources}
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT OWTSlicer.py)
endif()
